"""Whether a pod that must leave its node is tried again, and when."""

from dataclasses import dataclass

from descheduler.execution.record import MoveResult, Record, describe_failure
from descheduler.model.answer import Answer, Result
from descheduler.model.pod import Pod
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.request_rules import Rules

PAUSE, PAUSE_AFTER_REFUSAL = 0.5, 5.0  # kubectl drain, too, asks again after five seconds
_PAUSE_AFTER_FAILURE = 15.0  # it doubles with each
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

    def note_end(self, pod: Pod, record: Record, result: MoveResult | None, rules: Rules, now: float) -> None:
        """Of a try that has not evicted the pod. `result` is that of its move, if one was started."""
        answer = next((answer for move, answer in record.refused if move.pod.uid == pod.uid), None)
        dropped = next((skip.refusal for skip in record.dropped if skip.pod.uid == pod.uid), None)
        self._count, self.next_at, self.given_up = self._count + 1, now + PAUSE, None
        if answer:
            self.problem, self.next_at = f"our own request was refused: {answer.message}", now + PAUSE_AFTER_REFUSAL
        elif result and (result.failure or (result.remark and not result.called_off)):
            self.problem = describe_failure(result) if result.failure else f"its surge was undone: {result.remark}"
            self.next_at, self._failures = now + _PAUSE_AFTER_FAILURE * 2 ** min(self._failures, 6), self._failures + 1
        if self._count >= rules.most_tries or (answer and not self._may_pass(answer, rules)):
            self.given_up = Refusal(Code.REFUSED, self.problem) if dropped is None else dropped

    def _may_pass(self, answer: Answer, rules: Rules) -> bool:
        if answer.result in rules.passing_answers:
            return True
        if not rules.is_inevitable:
            return answer.is_for_now
        # Perhaps only we are refused. If not, whoever else evicts the pod should see the answer.
        self._errors += 1
        return answer.result in _ERRORS and self._errors < _MOST_ERRORS
