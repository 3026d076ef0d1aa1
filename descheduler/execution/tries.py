"""Whether a pod that must leave its node is tried again, and when."""

import math
from dataclasses import dataclass

from descheduler.execution.record import MoveResult, Record, describe_failure
from descheduler.model.answer import Answer, Result
from descheduler.model.duration import format_duration
from descheduler.model.pod import Pod
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.request_rules import Rules
from descheduler.planning.workloads.health import STARTING_SECONDS

PAUSE, PAUSE_AFTER_REFUSAL = 0.5, 5.0  # kubectl drain, too, asks again after five seconds
_PAUSE_AFTER_FAILURE = 15.0  # it doubles with each
_OPERATOR_SECONDS = 600.0  # for it to lift its budget or move the pod, where the tries are limited
_FOR_OPERATORS = (Result.BUDGET_SPENT, Result.DENIED)
_ERRORS, _MOST_ERRORS = (Result.THROTTLED, Result.UNCERTAIN, Result.REJECTED), 2


@dataclass
class Tries:
    """Those of one pod."""

    next_at: float = 0
    problem: str = ""  # of the last that met one
    given_up: Refusal | None = None
    _count: int = 0
    _failures: int = 0
    _errors: int = 0
    _first_at: float | None = None
    _asked_since: float | None = None

    def note_end(
        self,
        pod: Pod,
        record: Record,
        result: MoveResult | None,
        rules: Rules,
        now: float,
        *,
        has_operator: bool = False,
    ) -> None:
        """Of a try that has not evicted the pod. `result` is that of its move, if one was started."""
        move, answer = next((each for each in record.refused if each[0].pod.uid == pod.uid), (None, None))
        dropped = next((skip.refusal for skip in record.dropped if skip.pod.uid == pod.uid), None)
        if move and answer and answer.result in _FOR_OPERATORS and (has_operator or move.awaits):
            self._await_operator(move.awaits or answer.message, rules, now)
            return
        self._first_at = self._first_at or now
        only_waits = dropped is not None and dropped.code == Code.PACING and now < self._first_at + STARTING_SECONDS
        self._count, self.next_at, self.given_up = self._count + (not only_waits), now + PAUSE, None
        if answer:
            self.problem, self.next_at = f"our own request was refused: {answer.message}", now + PAUSE_AFTER_REFUSAL
        elif result and (result.failure or (result.remark and not result.called_off)):
            self.problem = describe_failure(result) if result.failure else f"its surge was undone: {result.remark}"
            self.next_at, self._failures = now + _PAUSE_AFTER_FAILURE * 2 ** min(self._failures, 6), self._failures + 1
        if self._count >= rules.most_tries or (answer and not self._may_pass(answer, rules)):
            self.given_up = Refusal(Code.REFUSED, self.problem) if dropped is None else dropped

    def _await_operator(self, why: str, rules: Rules, now: float) -> None:
        """Whatever the status code: Strimzi's webhook refuses with 500 once it has begun the move."""
        self._asked_since = self._asked_since or now
        self.problem, self.next_at = why, now + PAUSE_AFTER_REFUSAL
        if rules.most_tries < math.inf and now > self._asked_since + _OPERATOR_SECONDS:
            detail = f"its eviction has been refused for {format_duration(_OPERATOR_SECONDS)}: {why}"
            self.given_up = Refusal(Code.REFUSED, detail)

    def _may_pass(self, answer: Answer, rules: Rules) -> bool:
        if answer.result in rules.passing_answers:
            return True
        if not rules.is_inevitable:
            return answer.is_for_now
        # Perhaps only we are refused. If not, whoever else evicts the pod should see the answer.
        self._errors += 1
        return answer.result in _ERRORS and self._errors < _MOST_ERRORS
