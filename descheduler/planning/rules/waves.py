"""Which wave has a place for one more eviction."""

from collections.abc import Hashable

from msgspec import Struct

from descheduler.simulation.cluster.journal import Journal

Accounts = dict[Hashable, int]  # the workload, budget and Services that it draws on, and their places in a wave
_NO_TURNS: tuple[int, frozenset[Hashable]] = (1, frozenset())


class Turn(Struct, frozen=True, gc=False):
    """The account of a system. Its places are for parts, and all the pods of one part share a place."""

    system: Hashable
    part: Hashable


class Waves:
    """Hands out waves so that none takes more from a workload, a budget or a Service than it has."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._latest: dict[Hashable, tuple[int, int]] = {}  # its last wave, and the places used there
        self._lost: dict[Hashable, int] = {}  # places that never come back: the pod has no replacement in sight
        self._turns: dict[Hashable, tuple[int, frozenset[Hashable]]] = {}  # a system's last wave, and the parts there

    def exhausted(self, account: Hashable, places: int) -> bool:
        return places <= self._lost.get(account, 0)

    def first_free(self, accounts: Accounts) -> int:
        wave = 1
        for account, places in accounts.items():
            if isinstance(account, Turn):
                latest, parts = self._turns.get(account.system, _NO_TURNS)
                full = account.part not in parts and len(parts) >= places
            else:
                latest, used = self._latest.get(account, (1, 0))
                full = used + self._lost.get(account, 0) >= places
            wave = max(wave, latest + 1 if full else latest)
        return wave

    def take(self, accounts: Accounts, wave: int, *, returns: bool) -> None:
        for account in accounts:
            if isinstance(account, Turn):
                latest, parts = self._turns.get(account.system, _NO_TURNS)
                there = parts if latest == wave else frozenset()
                self._journal.set(self._turns, account.system, (wave, there | {account.part}))
                continue
            latest, used = self._latest.get(account, (1, 0))
            if latest != wave:
                used = 0
            if returns:
                used += 1
            else:
                self._journal.add(self._lost, account)
            self._journal.set(self._latest, account, (wave, used))
