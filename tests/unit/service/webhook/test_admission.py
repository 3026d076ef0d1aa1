"""Which pods the webhook gates. It admits all of them."""

import pytest

from descheduler.model.pod import LANDING_GATE
from descheduler.service.webhook.admission import Expectation, Gatekeeper
from tests.reviews import GATING, patch_in, review

OTHER_GATE = {"name": "example.test/quota"}


def awaiting(name="", clock=lambda: 0.0):
    webhook = Gatekeeper(clock)
    webhook.expect("move", Expectation("shop", "web", name), seconds=10)
    return webhook


def test_each_pod_of_the_awaited_controller_is_gated_until_the_move_is_forgotten():
    webhook = awaiting()
    assert [patch_in(webhook.review(review())) for _ in range(2)] == [GATING, GATING]
    webhook.forget("another move")
    assert patch_in(webhook.review(review())) == GATING
    webhook.forget("move")
    assert patch_in(webhook.review(review())) is None


def test_an_expectation_runs_out():
    times = iter([0, 9.9, 10])
    webhook = awaiting(clock=lambda: next(times))
    assert [patch_in(webhook.review(review())) for _ in range(2)] == [GATING, None]


def test_a_stateful_sets_replacement_is_known_by_its_name():
    webhook = awaiting("web-1")
    assert [patch_in(webhook.review(review(name=name))) for name in ("web-1", "web-2", "")] == [GATING, None, None]


@pytest.mark.parametrize(
    "other",
    [
        {"namespace": "bank"},
        {"owner": {"uid": "api", "controller": True}},
        {"owner": {"uid": "web"}},
        {"operation": "UPDATE"},
        {"spec": {"nodeName": "a"}},
        {"spec": {"schedulingGates": [{"name": LANDING_GATE}]}},
    ],
)
def test_no_other_pod_is_touched(other):
    assert patch_in(awaiting().review(review(**other))) is None


def test_anothers_gate_is_kept():
    answer = awaiting().review(review(spec={"schedulingGates": [OTHER_GATE]}))
    added = {"op": "add", "path": "/spec/schedulingGates/-", "value": {"name": LANDING_GATE}}
    assert patch_in(answer) == [added]


@pytest.mark.parametrize(
    "body", [b"", b"[]", b'{"request":{}}', b'{"request":{"uid":"\xff"}}', b'{"x":' + b"[" * 100_000], ids=len
)
def test_what_is_no_review_gets_no_answer(body):
    assert awaiting().review(body) is None
