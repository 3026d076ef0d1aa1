"""Puts off an import until the module is first used.

`validate` loads every strategy that a policy names, and those import NumPy, which alone would double its time.
importlib's LazyLoader does not help: a plain `import numpy` already counts as a use.
"""

import sys
from importlib import import_module
from types import ModuleType


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def defer(module: str) -> None:
    sys.modules.setdefault(module, _StandIn(module))
