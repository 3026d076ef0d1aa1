"""When a pod that must leave is tried again, by the rules of its request."""

import math
from types import SimpleNamespace

import pytest

from descheduler.execution.record import Failure, Record
from descheduler.execution.tries import Tries
from descheduler.model.answer import Answer, Result
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.request_rules import Rules

POD = SimpleNamespace(uid="u", key="default/web-0")
RULES = Rules(passing_answers=frozenset({Result.BUDGET_SPENT}), most_tries=3)


def refused(result, awaits=""):
    return Record(refused=[(SimpleNamespace(pod=POD, awaits=awaits), Answer(result, "no"))])


def ended(**facts):
    return SimpleNamespace(**{"pod": POD, "replacement": None, "failure": None, "called_off": False} | facts)


def test_an_answer_that_may_pass_is_tried_again_after_five_seconds_until_the_tries_are_spent():
    tries, seen = Tries(), []
    for _ in range(3):
        tries.note_end(POD, refused(Result.BUDGET_SPENT), None, RULES, 0)
        seen.append((tries.next_at, tries.given_up is not None))
    assert seen == [(5, False), (5, False), (5, True)]


def test_a_wait_for_another_pod_spends_no_tries_for_ten_minutes():
    tries, waiting = Tries(), Record(dropped=[SimpleNamespace(pod=POD, refusal=Refusal(Code.PACING, "no"))])
    ends = [
        now for now in range(1, 700) if tries.note_end(POD, waiting, None, RULES, now) or tries.given_up is not None
    ]
    assert ends[0] == 603


def test_any_other_answer_is_final():
    tries = Tries()
    tries.note_end(POD, refused(Result.DENIED), None, RULES, 0)
    assert tries.given_up.detail == "our own request was refused: no"


@pytest.mark.parametrize(
    ("record", "has_operator"),
    [(refused(Result.BUDGET_SPENT, "it switches over"), False), (refused(Result.DENIED), True)],
    ids=["its budget", "its webhook"],
)
@pytest.mark.parametrize(("most_tries", "gives_up_at"), [(3, 606), (math.inf, None)], ids=["no timeout", "timeout"])
def test_an_operator_is_asked_for_ten_minutes_or_until_the_timeout(record, has_operator, most_tries, gives_up_at):
    tries, now = Tries(), 1
    while now < 2000:
        tries.note_end(POD, record, None, Rules(most_tries=most_tries), now, has_operator=has_operator)
        if tries.given_up is not None:
            break
        now = tries.next_at
    assert (None if tries.given_up is None else now) == gives_up_at


@pytest.mark.parametrize(
    ("result", "pauses"),
    [
        (ended(failure=Failure("CrashLoopBackOff")), [15, 30]),
        (ended(remark="it expired"), [15, 30]),
        (ended(remark="it expired", called_off=True), [0.5, 0.5]),
    ],
    ids=["failed", "undone", "called off"],
)
def test_only_a_move_that_went_wrong_makes_the_pause_grow(result, pauses):
    tries, seen = Tries(), []
    for _ in pauses:
        tries.note_end(POD, Record(), result, RULES, 0)
        seen.append(tries.next_at)
    assert seen == pauses
