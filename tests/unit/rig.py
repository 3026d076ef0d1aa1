"""Runs the executor, and its real writes to pods, against the toy cluster.

With a random generator, watch events come late and twice, and replies overtake them and one another.
"""

import json
from dataclasses import replace

import msgspec

from descheduler.decoding import wire
from descheduler.decoding.builder import SnapshotBuilder, put_in_order
from descheduler.execution import commands, events
from descheduler.execution.cache import ClusterCache
from descheduler.execution.cleanup import disbelieved_marks
from descheduler.execution.config import Request, RunConfig
from descheduler.execution.executor import Executor
from descheduler.execution.io.effects import Effects
from descheduler.execution.state.store import StateStore
from descheduler.planning.planner import make_plan
from descheduler.planning.request_rules import Priority
from descheduler.policy.loader import parse_policy
from descheduler.policy.plugins import Plugins
from descheduler.simulation.scheduler.profile import Schedulers
from tests.unit.toy_api import Killed, ToyApi
from tests.unit.toy_cluster import ToyCluster

PLUGINS = Plugins()
WATCHING, BLIND = events.Watching(is_current=True), events.Watching(is_current=False)


class Rig(ToyCluster):
    def __init__(self, objects, rng=None):
        super().__init__(objects)
        for pod in self.pods.values():
            self.changed(pod)
        self.rng, self.store, self.api = rng, StateStore(), ToyApi(self)
        self.evicted, self.refused = self.api.evicted, self.api.refused
        self.answer = lambda name: None  # an Answer to an eviction, to overrule the API server
        self.endpoints_follow = self.watches_others = True
        self.before = lambda command: None
        self.commands, self.on_change = [], self._watch
        self._watch_at, self.executor, self.stored = 0, None, {}

    def run(self, policy, *, until=None, namespace=""):
        """One process with one cycle. Returns its record, or None if it was killed, as `until` may ask."""
        try:
            self.start(policy, namespace=namespace, stays_awake=False)
            batch = self.submit()
            self.step_until(lambda: self.executor.ended, kill=until)
            self._save_state()
            return batch.record
        except Killed:
            self.expected.clear()
            self.store = StateStore()
            self.store.absorb(self.stored, self.now)
            return None
        finally:
            self.executor = None

    def start(self, policy, *, namespace="", stays_awake=True, own_pod=""):
        """Starts a process, which reads the cluster and then watches it."""
        loaded = parse_policy(json.dumps(policy), plugins=PLUGINS).policy
        self._config = RunConfig(
            policy=loaded, schedulers=Schedulers(), namespace=namespace, stays_awake=stays_awake, own_pod=own_pod
        )
        self._builder = SnapshotBuilder()
        self._builder.snapshot.kinds.update(wire.KINDS)
        for item in (*self.current_objects(), *self.pods.values()):
            self._builder.add(item["kind"], self._builder.convert(item["kind"], item))
        self.disbelieved = list(disbelieved_marks(self._builder.finish(), self._config))
        self._effects = Effects(
            client=self.api, builder=self._builder, announce=id, webhook=None, stopping=str, save_state=self._save_state
        )
        self.cache, self._shown = ClusterCache(self._builder), self._other_objects()
        self.executor = Executor(self._config, self.cache, self.store)
        self.tell(WATCHING)

    def submit(self, policy=None, *, limits_of=None, while_planning=lambda: None, priority=Priority.ROUTINE, **request):
        """Plans on a copy of the cluster, and returns the batch."""
        config = self._config
        if policy:
            config = replace(config, policy=parse_policy(json.dumps(policy), plugins=PLUGINS).policy)
        config = replace(config, policy=config.policy.with_rules(priority=priority))
        self._watch_other_objects()
        self.store.trim(self.now)
        self.executor.triggers.planning()
        counts, snapshot = self.store.new_counts(), put_in_order(self.cache.copy())
        if limits_of:
            counts.share_limits_with(limits_of.counts)
        self.plan = make_plan(snapshot, config.policy, Schedulers(), self.now, counts)
        while_planning()
        made = Request(
            moves=self.plan.evictions,
            held_back=self.plan.skipped,
            config=config,
            counts=counts,
            planned_on=snapshot.pods,
            **request,
        )
        return self.executor.submit(made, self.now)

    def step_until(self, done, *, kill=None):
        for _ in range(100_000):
            self._watch_other_objects()
            for command in self.executor.step(self.now):
                self._carry_out(command)
                if kill and kill(command):
                    raise Killed
            if done():
                return
            self.pass_time(0.1)
        raise AssertionError("the run never ends")

    def step_for(self, seconds):
        end = self.now + seconds
        self.step_until(lambda: self.now >= end)

    def tell(self, event):
        if self.executor:
            self.executor.take(event, self.now)

    def sent(self, kind):
        return [command for command in self.commands if isinstance(command, kind)]

    def _save_state(self):
        self.stored = self.store.stored_over(self.stored, self.now)
        self.store.saved()
        return ""

    def _carry_out(self, command):
        self.before(command)
        self._watch_other_objects()
        self.commands.append(command)
        match command:
            case commands.AskOwner():
                self._reply(events.OwnerAnswered(command.pod))
            case commands.AskServices():
                self._reply(events.ServicesAnswered(command.pod, "" if self.endpoints_follow else "web"))
            case commands.Evict(eviction) if overruled := self.answer(eviction.pod.name):
                self._reply(events.Answered(eviction.pod, overruled))
            case commands.Taint(node):
                self.tainted.add(node)
                self._reply(events.NodeWritten(command))
            case commands.Untaint(node) | commands.KeepTainted(node):
                self.tainted.discard(node)
                self._reply(events.CleanupAnswered(command) if isinstance(command, commands.Untaint) else None)
            case commands.Expect():
                self.expected[command.pod.name] = command.pod.labels["app"]
            case commands.Forget():
                self.expected.pop(command.pod.name, None)
            case _:
                self._reply(self._effects.carry_out(command))

    def _reply(self, event):
        executor = self.executor
        if event and self.rng and not executor.ended:
            self.after(self.rng.choice([0, 0, 0.3, 1.5]), lambda: executor.take(event, self.now))
        elif event:
            self.tell(event)

    def _other_objects(self):
        found = (item for item in self.current_objects() if item["kind"] != "Node")
        return {(item["kind"], item["metadata"]["name"]): msgspec.json.encode(item) for item in found}

    def _watch_other_objects(self):
        """A test changes them in place, and their controllers work out their status on demand."""
        if self.executor and self.watches_others:
            before, self._shown = self._shown, self._other_objects()
            for key, text in (before | self._shown).items():
                if before.get(key) != self._shown.get(key):
                    self._watch(json.loads(text), key not in self._shown)

    def _watch(self, item, deleted):
        """A watch keeps its order, but may lag, and repeat what it has just said."""
        if (executor := self.executor) is None:
            return
        lag, copies = (self.rng.choice([0, 0, 0.2, 1]), self.rng.choice([1, 1, 2])) if self.rng else (0, 1)
        self._watch_at = max(self._watch_at, self.now + lag)
        for raw in [self._builder.convert(item["kind"], item) for _ in range(copies)]:
            change = events.Changed(item["kind"], raw, deleted)
            self.at(self._watch_at, lambda change=change: executor.take(change, self.now))
