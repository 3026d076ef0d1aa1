"""What worlds need of the control plane."""

import pytest


@pytest.fixture
def endpoint_slices(plane):
    plane.start_controllers("endpointslice", name="endpoint-slices")
    yield
    plane.stop("endpoint-slices")
