"""Keeps a library from importing others that we do not use, which would take longer than a small plan."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


@contextmanager
def standing_in(stand_ins: Mapping[str, ModuleType | None]) -> Iterator[None]:
    """Meanwhile, those of the modules that are not imported yet are the stand-ins. None makes the import fail."""
    modules: dict[str, Any] = sys.modules
    absent = stand_ins.keys() - modules.keys()
    modules.update({name: stand_ins[name] for name in absent})
    try:
        yield
    finally:
        for name in absent:
            del modules[name]


def empty_module(name: str, *attributes: str) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(dict.fromkeys(attributes))
    return module


def deferred_module(name: str) -> ModuleType:
    """It imports the real one at its first use, which must come after `standing_in` has ended."""
    module = ModuleType(name)
    vars(module)["__getattr__"] = lambda attribute: getattr(import_module(name), attribute)
    return module
