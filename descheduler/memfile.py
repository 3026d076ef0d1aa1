"""Files that live in memory, for TLS libraries that take only paths. The root filesystem may be read-only."""

import atexit
import os
import sys
import tempfile
from functools import cache


@cache
def memory_file(content: bytes) -> str:
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        descriptor = os.memfd_create("descheduler")
        path = f"/proc/self/fd/{descriptor}"
    else:
        descriptor, path = tempfile.mkstemp()
        atexit.register(os.remove, path)
    os.write(descriptor, content)
    return path
