"""Files that live in memory, for TLS libraries that take only paths. The root filesystem may be read-only."""

import atexit
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

_KEPT = ExitStack()
atexit.register(_KEPT.close)


@cache
def memory_file(content: bytes) -> str:
    """A path that lasts as long as the process."""
    return _KEPT.enter_context(passing_file(content))


@contextmanager
def passing_file(content: bytes) -> Iterator[str]:
    """A path that lasts for the block. Not every Python for Linux has memfd_create; conda's lacks it."""
    with ExitStack() as stack:
        if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
            descriptor = os.memfd_create("descheduler")
            path = f"/proc/self/fd/{descriptor}"
        else:
            descriptor, path = tempfile.mkstemp()
            stack.callback(os.remove, path)
        stack.callback(os.close, descriptor)
        os.write(descriptor, content)
        yield path
