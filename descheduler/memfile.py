"""Files that live in memory, for TLS libraries that take only paths. The root filesystem may be read-only."""

import atexit
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from tempfile import NamedTemporaryFile

# A named file would leave a private key behind after a kill. But macOS lacks memfd_create, and so does conda's Python.
_HAS_MEMFD = hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")
_KEPT = ExitStack()
atexit.register(_KEPT.close)


@cache
def memory_file(content: bytes) -> str:
    """A path that lasts as long as the process."""
    return _KEPT.enter_context(passing_file(content))


@contextmanager
def passing_file(content: bytes) -> Iterator[str]:
    """A path that lasts for the block."""
    with open(os.memfd_create("descheduler"), "wb", 0) if _HAS_MEMFD else NamedTemporaryFile(buffering=0) as file:
        file.write(content)
        yield f"/proc/self/fd/{file.fileno()}" if _HAS_MEMFD else file.name
