"""Where a move stands. docs/architecture.md has the diagram."""

from enum import Enum, auto


class Phase(Enum):
    STOPPING_TRAFFIC = auto()  # the pod leaves its Services, and waits for the proxies and for its last check
    EVICTING = auto()  # the eviction is sent and not yet answered
    LEAVING = auto()  # the eviction or the release was accepted, and the watch has yet to show that
    AWAITING_POD = auto()  # the owner has yet to make the replacement
    AWAITING_NODE = auto()
    STARTING = auto()  # the replacement has a node, and is not available yet
    # Only a surge goes through these:
    RELEASING = auto()  # the release is sent and not yet answered
    HANDING_OVER = auto()  # the replacement is available; the Services and the budget have yet to allow the eviction
    UNDOING = auto()  # it should be undone, and waits until one of its two ends is harmless
    DONE = auto()


class Wait(Enum):
    """How far a replacement is waited for."""

    NONE = auto()  # it is only recognised, so that the same cycle does not evict it too
    UNTIL_BOUND = auto()  # a pod that was broken before proves nothing by failing again
    UNTIL_AVAILABLE = auto()
