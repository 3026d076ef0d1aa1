"""Strategies by name, from the `descheduler.strategies` entry points. One is imported only when a policy names it."""

from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points

from descheduler.errors import InputError
from descheduler.planning.strategy import Strategy


class Plugins(Mapping[str, type[Strategy]]):
    """The installed strategies, and any `extra` ones that a test brings."""

    def __init__(self, extra: Mapping[str, type[Strategy]] | None = None) -> None:
        self._loaded = dict(extra or {})
        self._points: dict[str, dict[str, EntryPoint]] = {}
        for point in entry_points(group="descheduler.strategies"):
            self._points.setdefault(point.name, {})[point.value] = point

    def __getitem__(self, name: str) -> type[Strategy]:
        if name not in self._loaded:
            point, *others = self._points[name].values()
            if others:
                raise InputError(f"two installed plugins are named {name}: {point.value} and {others[0].value}")
            try:
                found = point.load()
            except Exception as error:
                raise InputError(f"the plugin {name} ({point.value}) cannot be loaded: {error!r}") from error
            if not (isinstance(found, type) and issubclass(found, Strategy)):
                raise InputError(f"the plugin {name} ({point.value}) is not a descheduler.Strategy")
            self._loaded[name] = found
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._points or name in self._loaded

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._points, *self._loaded}))

    def __len__(self) -> int:
        return len({*self._points, *self._loaded})
