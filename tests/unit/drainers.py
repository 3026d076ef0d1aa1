"""Someone else's drain of the toy cluster, which meets the guard as it would through the API server."""

from descheduler.execution.guard.guard import GuardAnswer
from tests.unit.toy_cluster import app_of, is_live, is_ready, is_stopped, name_of


def _repeated(guard, name, now):
    """As the webhook's process does from its table."""
    uid, message, seconds = guard.repeats(now).get(f"default/{name}", ("", "", 0))
    if seconds <= 0:
        return None
    guard.note_repeats([uid], now)
    return GuardAnswer(429, message)


class Drainer:
    """Asks for each pod of its nodes until that has gone. Without a process in the rig, nothing guards."""

    def __init__(self, rig, *nodes, pause=5.0, taint=None):
        self._rig, self._pause, self.taint = rig, pause, taint
        self.answers = {}  # by pod: each refusal by the guard
        self.evicted = {}  # by the drainer itself, and when
        self.is_running, self.began = True, rig.now
        for name in nodes:
            marks = {"taints": [{"key": taint, "effect": "NoSchedule"}]} if taint else {"unschedulable": True}
            rig.change_node(name, **marks)
        self.pods = [name_of(pod) for pod in rig.pods.values() if pod["spec"].get("nodeName") in nodes]
        for name in self.pods:
            rig.after(0.05, lambda name=name: self._ask(name))

    @property
    def is_done(self):
        return not any(name in self._rig.pods for name in self.pods)

    def _ask(self, name):
        rig = self._rig
        if not (self.is_running and (pod := rig.pods.get(name)) and is_live(pod)):
            return
        guard = rig.executor and rig.executor.guard
        verdict = guard and (_repeated(guard, name, rig.now) or guard.answer("default", name, rig.now))
        if verdict and verdict.unseen_node:
            verdict = guard.answer("default", name, rig.now, node_was_read=True)
        if verdict and verdict.code:
            self.answers.setdefault(name, []).append(verdict.message)
        elif not self._breaks_a_budget(pod):
            self.evicted[name] = rig.now
            rig.delete(name)
            rig.take_stock()
            return
        rig.after(self._pause, lambda: self._ask(name))

    def _breaks_a_budget(self, pod):
        statuses = [budget["status"] for budget in self._rig.budgets_of(app_of(pod))]
        if is_ready(pod):
            return any(not status["disruptionsAllowed"] for status in statuses)
        is_running = is_stopped(pod) or pod["status"]["phase"] == "Running"
        return is_running and any(status["currentHealthy"] < status["desiredHealthy"] for status in statuses)
