"""Keeps Python's cycle collector away from a large cluster's objects, which it would walk again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and few cycles, such as reading, planning and importing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # This files all objects under the oldest generation, without the walks that would take them there.
            gc.freeze()
            gc.unfreeze()
            gc.enable()
