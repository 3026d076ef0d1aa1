"""What a request for moves states about itself. Nothing that carries one out asks who sent it."""

from enum import IntEnum

from msgspec import Struct

from descheduler.model.answer import Result
from descheduler.planning.refusals import Code


class Priority(IntEnum):
    """The moves of a request start ahead of those of any request below it."""

    ROUTINE = 0
    HARD_RULE = 1
    AWAITED = 2  # someone is waiting for the pods to go


class Rules(Struct, frozen=True, kw_only=True):
    """The defaults are those of a policy file. The deadline is pacing.cycleTimeout, in the settings beside these."""

    priority: Priority = Priority.ROUTINE

    # Which checks apply
    heeds_protections: bool = True  # the evictor, opt-outs, windows, limits, back-offs and incidents
    must_leave: bool = False  # any open node will do, even one that is yet to come, and a removal waits for nothing
    starts_slowly: bool = True  # few moves at first and onto a new node, and more with each success
    while_draining: bool = False  # a move is called off once its node is no longer being drained
    asks_operators: bool = False  # an eviction is sent although it will be refused, if an operator may act on that
    asks_any_budget: bool = False  # even if nothing shows an operator, since the sender has the time to wait
    is_inevitable: bool = False  # someone else evicts the pod if we do not, so any move that is no worse is made

    # Which refusals may pass
    passing_codes: frozenset[Code] = frozenset()  # of the checks
    passing_answers: frozenset[Result] = frozenset()  # of the API server
    most_tries: float = 1  # for each pod; with one, what is dropped waits for a later plan

    unawaited: frozenset[str] = frozenset()  # the uids of pods that have had their time to recover, and keep flapping

    finishes_surges: bool = False  # those that are near their end, when the process is told to stop
    reserves_surges_for: int = 0  # seconds for which a periodic process leaves them to the process that began them


POLICY_RULES = Rules()
