"""The base of every strategy, and the arguments that several share."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from descheduler.model.pod import Pod
from descheduler.model.selectors import LabelSelector, Selector
from descheduler.simulation.nodes import Mask

if TYPE_CHECKING:
    from descheduler.planning.context import Context

Count = Annotated[int, Meta(ge=0)]
Percent = Annotated[float, Meta(ge=0, le=100)]
Problems = Iterable[tuple[str, str]]  # the key at fault, and what is wrong with it


class Rank(IntEnum):
    """How much a fault matters. No move may worsen a fault of its own or a higher rank, which rules out loops."""

    UTILIZATION = 1
    SOFT = 2
    ROOM = 3
    HARD = 4


class Arguments(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, dict=True):
    """A part of a policy. Fields are snake_case here and camelCase in the file."""

    def problems(self) -> Problems:
        """Errors that the field types do not express."""
        return ()

    def cautions(self) -> Problems:
        """Settings that load, but probably do not do what was meant."""
        return ()


class Strategy(Arguments, frozen=True, kw_only=True):
    """Its fields are its arguments."""

    point: ClassVar[Literal["deschedule", "balance"]] = "deschedule"
    moves: ClassVar[bool] = True  # False if it only removes, which needs less of the cluster to be read
    for_pending: ClassVar[bool] = False  # True if `opinion` takes pods without a node

    def plan(self, ctx: "Context") -> None:
        """Propose evictions, with `ctx.move` and `ctx.remove`."""
        raise NotImplementedError

    def harm(self, ctx: "Context", pod: Pod, rank: Rank) -> Mask | None:
        """The nodes where landing `pod` would worsen a fault that this strategy mends, of `rank` or higher."""
        return None

    def opinion(self, ctx: "Context", pod: Pod) -> str:
        """For `explain`: why the strategy did not ask for this pod."""
        return "finds nothing wrong with it"

    def usage_source(self) -> str | None:
        """Measured load to fetch before planning: `KubernetesMetrics`, or a Prometheus query."""
        return None


class NameFilter(Arguments, frozen=True, kw_only=True):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.include and self.exclude:
            yield "exclude", "include and exclude cannot both be set; keep one"

    def admits(self, *names: str) -> bool:
        if self.include:
            return any(name in self.include for name in names)
        return not (self.exclude and any(name in self.exclude for name in names))


class ScopedStrategy(Strategy, frozen=True, kw_only=True):
    """A strategy that takes `namespaces` and `labelSelector`."""

    namespaces: NameFilter | None = None
    label_selector: LabelSelector | None = None

    @cached_property
    def _selector(self) -> Selector | None:
        return self.label_selector.compiled() if self.label_selector else None

    def covers(self, pod: Pod) -> bool:
        if self.namespaces and not self.namespaces.admits(pod.namespace):
            return False
        return self._selector is None or self._selector.matches(pod.labels)

    def opinion(self, ctx: "Context", pod: Pod) -> str:
        return super().opinion(ctx, pod) if self.covers(pod) else "leaves it out, by namespaces or labelSelector"
