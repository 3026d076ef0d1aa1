"""What the API server says to an eviction."""

from enum import StrEnum
from typing import NamedTuple

LONGEST_RETRY_AFTER = 30.0  # a server that asks for more is given up on, not asked early


class Result(StrEnum):
    ACCEPTED = "Accepted"
    IN_BACKGROUND = "InBackground"
    GONE = "PodGone"
    REPLACED = "PodReplaced"
    BUDGET_SPENT = "BudgetSpent"
    BUDGET_STALE = "BudgetStale"
    BUDGET_BROKEN = "BudgetBroken"
    SEVERAL_BUDGETS = "SeveralBudgets"
    NAMESPACE_TERMINATING = "NamespaceTerminating"
    DENIED = "WebhookDenied"
    THROTTLED = "Throttled"
    WEBHOOK_DOWN = "WebhookUnreachable"
    FORBIDDEN = "Forbidden"
    REJECTED = "Rejected"
    UNCERTAIN = "Uncertain"


class Answer(NamedTuple):
    result: Result
    message: str = ""
    retry_after: float | None = None
    is_for_now: bool = False  # a webhook has refused with 429, after which every drainer asks again
