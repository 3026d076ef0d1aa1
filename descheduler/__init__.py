"""A Kubernetes descheduler. The public API is named in `descheduler.api`, and imported from here on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from descheduler.version import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from descheduler.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Lazy, so that the command line can set NumPy up before it loads, and `version` need not load it at all.
        if name[0].isupper() or name in ("eviction_order", "tolerates", "__all__"):
            return getattr(import_module("descheduler.api"), name)
        raise AttributeError(f"module 'descheduler' has no attribute {name!r}")
