"""The nodes as one axis, so that a question about every node is a few array operations."""

import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import compress, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from descheduler.model.node import CORDON, REGION, ZONE, Node, NodeTerm, PreferredNodeTerm, Taint, Toleration, tolerates
from descheduler.model.pod import NodeRules, Spread
from descheduler.model.selectors import Requirement, Selector

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Mask = NDArray[np.bool_]
    Indexes = NDArray[np.intp]
    Values = NDArray[np.float64]  # whole numbers stay exact far beyond any node's size, and divide faster than int64
else:  # naming the types must not load NumPy
    Mask = Indexes = Values = Any

Array = TypeVar("Array", bound="NDArray[Any]")
_CACHED = 512  # entries of each cache; one is a byte or eight for each node


class Domains(NamedTuple):
    """The values of one label."""

    values: dict[str, int]
    padded: Indexes  # each node's domain, or len(values) without the label; one more entry stands for "nowhere"
    ids: Indexes
    present: Mask
    inhabited: Indexes  # the domains that have a node

    def tally(self, places: Indexes) -> Indexes:
        """How many of `places`, which are node indexes, lie in each domain. The entry after the last is 0."""
        counts = np.bincount(self.padded[places], minlength=len(self.values) + 1)
        counts[-1] = 0
        return counts


def _domains(values: dict[str, int], padded: Indexes) -> Domains:
    ids = frozen(padded)[:-1]
    inhabited = np.bincount(ids, minlength=len(values) + 1)[:-1].nonzero()[0]
    return Domains(values, frozen(padded), ids, present=frozen(ids < len(values)), inhabited=frozen(inhabited))


class NodeSet(NamedTuple):
    """A mask holds only for its own table, since a node that comes or goes renumbers the others. This can be kept."""

    among: list[str]
    bits: bytes  # one for each of those

    def names(self) -> frozenset[str]:
        return frozenset(compress(self.among, np.unpackbits(np.frombuffer(self.bits, np.uint8)).tolist()))


class NodeList(Sequence[str]):
    """Names in an order of their own, in a quarter of a tuple's memory. A large plan has a hundred for each move."""

    __slots__ = ("_among", "_positions")

    def __init__(self, among: list[str], positions: Indexes) -> None:
        self._among, self._positions = among, array("H" if len(among) <= 2**16 else "L", positions.tolist())

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[str]:
        return map(self._among.__getitem__, self._positions)

    def __getitem__(self, key: Any) -> Any:
        return tuple(self)[key] if isinstance(key, slice) else self._among[self._positions[key]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))


def some(mask: Mask) -> bool:
    """`mask.any()`, in a fifth of the time. Each move asks it a dozen times."""
    return len(mask) > 0 and mask.item(mask.argmax()) is True


def first(mask: Mask) -> int | None:
    """The first node of the mask, if it has any."""
    return position if len(mask) > 0 and mask.item(position := int(mask.argmax())) else None


def frozen(array: Array) -> Array:
    """A view that cannot be written to, for arrays that are shared. It follows changes to the array itself."""
    view = array.view()
    view.setflags(write=False)
    return view


class NodeTable:
    """Nodes in name order. Arrays that it shares are read-only; `named` and `tainted` make new ones."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.names = sorted(nodes)
        self._nodes = [nodes[name] for name in self.names]
        self.index = {name: position for position, name in enumerate(self.names)}
        self.all = frozen(np.ones(len(nodes), bool))
        self.none = frozen(~self.all)
        self.ready = self.where(lambda node: node.ready)
        self.cordoned = self.where(lambda node: node.cordoned)
        self.doomed = self.where(lambda node: node.doomed)
        self._uncordoned = frozen(~self.cordoned)
        self._domains: dict[str, Domains] = {}
        self._tainted: dict[Taint, list[int]] = {}
        for position, node in enumerate(self._nodes):
            for taint in node.taints:
                self._tainted.setdefault(taint, []).append(position)
        # Without a reference cycle, a table is freed as soon as a change of nodes has outdated it.
        table: NodeTable = weakref.proxy(self)
        self._node_set = lru_cache(_CACHED // 8)(partial(NodeSet, self.names))  # many moves want the same nodes
        self._counted = lru_cache(_CACHED // 16)(partial(NodeTable._count, table))
        self.schedulable = lru_cache(_CACHED)(partial(NodeTable._schedulable, table))
        self.selected = lru_cache(_CACHED)(partial(NodeTable._selected, table))
        self.satisfying = lru_cache(_CACHED // 8)(partial(NodeTable._satisfying, table))
        self.admitting = lru_cache(_CACHED // 4)(partial(NodeTable._admitting, table))
        self.tolerated = lru_cache(_CACHED)(partial(NodeTable._tolerated, table))
        self.offering = lru_cache(_CACHED)(partial(NodeTable._offering, table))
        self.declaring = lru_cache(_CACHED)(partial(NodeTable._declaring, table))
        self.soft_taints = lru_cache(_CACHED // 8)(partial(NodeTable._soft_taints, table))
        self.preference = lru_cache(_CACHED // 8)(partial(NodeTable._preference, table))

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes)

    def __getitem__(self, position: int) -> Node:
        return self._nodes[position]

    def where(self, test: Callable[[Node], bool]) -> Mask:
        return frozen(np.fromiter(map(test, self._nodes), bool, len(self)))

    def named(self, names: Iterable[str]) -> Mask:
        flags, index = bytearray(len(self.names)), self.index  # quicker to set than an array's entries
        for name in names:
            if name in index:
                flags[index[name]] = True
        return np.frombuffer(flags, bool)

    def names_of(self, mask: Mask) -> list[str]:
        return [self.names[position] for position in np.flatnonzero(mask).tolist()]

    def set_of(self, mask: Mask) -> NodeSet:
        return self._node_set(np.packbits(mask).tobytes())

    def domains(self, key: str) -> Domains:
        if key not in self._domains:
            labels = [node.labels.get(key) for node in self._nodes]
            values = {value: i for i, value in enumerate(dict.fromkeys(v for v in labels if v is not None))}
            padded = np.array([len(values) if v is None else values[v] for v in (*labels, None)], np.intp)
            self._domains[key] = _domains(values, padded)
        return self._domains[key]

    @cached_property
    def apart(self) -> Domains:
        """Each node as a domain of its own."""
        return _domains(self.index, np.arange(len(self) + 1))

    def counted(self, spread: Spread, rules: NodeRules, keys: tuple[str, ...]) -> Domains:
        """The constraint's domains, over the nodes that it counts."""
        return self._counted(spread.key, rules, keys, spread.honor_affinity, spread.honor_taints)

    def counting(self, spread: Spread, rules: NodeRules, keys: tuple[str, ...]) -> Mask:
        """The nodes that the constraint counts: those with all `keys` that its inclusion policies admit."""
        return self._included(rules, keys, spread.honor_affinity, spread.honor_taints)

    def open_to(self, rules: NodeRules) -> Mask:
        """Nodes whose labels, hard taints and cordon all let such a pod in."""
        return self.admitting(rules) & self.tolerated(rules.tolerations) & self.schedulable(rules.tolerations)

    def tainted(self, test: Callable[[Taint], bool]) -> Indexes:
        """How many taints of each node pass the test."""
        hits = [position for taint, positions in self._tainted.items() if test(taint) for position in positions]
        return np.bincount(np.array(hits, np.intp), minlength=len(self))

    @cached_property
    def scan_order(self) -> Indexes:
        """The order in which kube-scheduler examines nodes: zone by zone in turn, each in order of arrival."""
        zones: dict[tuple[str, str], list[int]] = {}
        for position in sorted(range(len(self)), key=lambda position: self[position].created):
            zones.setdefault((self[position].place(REGION), self[position].place(ZONE)), []).append(position)
        return frozen(np.array([i for turn in zip_longest(*zones.values()) for i in turn if i is not None], np.intp))

    def _included(self, rules: NodeRules, keys: tuple[str, ...], by_affinity: bool, by_taints: bool) -> Mask:
        mask = self.admitting(rules) if by_affinity else self.all
        if by_taints:
            mask = mask & self.tolerated(rules.tolerations)
        for key in keys:
            mask = mask & self.domains(key).present
        return mask

    def _count(self, key: str, rules: NodeRules, keys: tuple[str, ...], by_affinity: bool, by_taints: bool) -> Domains:
        whole, mask = self.domains(key), self._included(rules, keys, by_affinity, by_taints)
        return _domains(whole.values, np.where(np.append(mask, False), whole.padded, len(whole.values)))

    def _schedulable(self, tolerations: tuple[Toleration, ...]) -> Mask:
        return self.all if tolerates(tolerations, CORDON) else self._uncordoned

    def _meeting(self, requirement: Requirement) -> Mask:
        domains = self.domains(requirement.key)
        if requirement.operator == "In":
            accepted = np.zeros(len(domains.values) + 1, bool)
            accepted[[domains.values[value] for value in requirement.values or () if value in domains.values]] = True
        else:
            accepted = np.array([requirement.accepts(value) for value in (*domains.values, None)])
        return accepted[domains.ids]

    def _selected(self, selector: Selector) -> Mask:
        mask = self.all
        for requirement in selector.requirements:
            mask = mask & self._meeting(requirement)
        return frozen(mask)

    def _matching(self, term: NodeTerm) -> Mask:
        if not (term.match_expressions or term.match_fields):
            return self.none
        mask = self.selected(Selector(term.match_expressions or ()))
        for field in term.match_fields or ():
            named = self.named(field.values or ())
            mask = mask & (named if field.operator == "In" else ~named)
        return mask

    def _satisfying(self, terms: tuple[NodeTerm, ...] | None) -> Mask:
        mask = self.all if terms is None else self.none
        for term in terms or ():
            mask = mask | self._matching(term)
        return frozen(mask)

    def _admitting(self, rules: NodeRules) -> Mask:
        return frozen(self.selected(rules.selector) & self.satisfying(rules.required))

    def _tolerated(self, tolerations: tuple[Toleration, ...]) -> Mask:
        hard = ("NoSchedule", "NoExecute")
        mask: Mask = self.tainted(lambda taint: taint.effect in hard and not tolerates(tolerations, taint)) == 0
        return frozen(mask)

    def _offering(self, resource: str) -> Mask:
        return self.where(lambda node: node.allocatable.get(resource, 0) > 0)

    def _declaring(self, feature: str) -> Mask:
        return self.where(lambda node: feature in node.features)

    def _soft_taints(self, tolerations: tuple[Toleration, ...]) -> Indexes | None:
        counts = self.tainted(lambda taint: taint.effect == "PreferNoSchedule" and not tolerates(tolerations, taint))
        return frozen(counts) if counts.any() else None

    def _preference(self, terms: tuple[PreferredNodeTerm, ...]) -> Values:
        weights = np.zeros(len(self))
        for term in terms:
            weights[self._matching(term.preference)] += term.weight
        return frozen(weights)
