import gc

import pytest

from descheduler.service.collector import collector_paused


def test_the_collector_resumes_after_a_failure_with_nothing_frozen():
    with pytest.raises(OSError), collector_paused():
        with collector_paused():
            pass
        assert not gc.isenabled()
        raise OSError
    assert gc.isenabled()
    assert gc.get_freeze_count() == 0
