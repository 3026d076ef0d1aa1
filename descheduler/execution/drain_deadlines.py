"""The deadlines of the nodes that `drain` empties: its --timeout, or the notice of a node that is about to be lost."""

from collections.abc import Mapping

from descheduler.execution.config import RunConfig
from descheduler.model.node import Node
from descheduler.model.pace import Deadline


class DrainDeadlines:
    def __init__(self) -> None:
        self._urgent_since: dict[str, float] = {}

    def follow(self, config: RunConfig, nodes: Mapping[str, Node], now: float) -> dict[str, Deadline]:
        drains, timeout = config.policy.settings.drains, config.deadline
        urgent = [name for name in config.only_nodes if name in nodes and drains.is_urgent(nodes[name])]
        self._urgent_since = {name: self._urgent_since.get(name, now) for name in urgent}
        deadlines = dict.fromkeys(config.only_nodes, timeout) if timeout else {}
        for name, since in self._urgent_since.items():
            notice = drains.deadline(nodes[name], since=since, urgent_since=since)
            notice = notice._replace(ends_at=notice.stop_by)  # no other drainer takes over
            deadlines[name] = min(notice, timeout) if timeout else notice
        return deadlines
