"""The checks as they would be after remedies that are no setting, such as removing an annotation."""

from collections.abc import Collection, Iterator

from descheduler.planning.accounting import Accounting
from descheduler.planning.checker import MoveChecker, _Terms
from descheduler.planning.disruptions import Disruption
from descheduler.planning.placement.placer import NO_NODE_FIT, Placer
from descheduler.planning.refusals import Code, Refusal
from descheduler.planning.rules.eligibility import objections_to
from descheduler.planning.rules.waves import Accounts
from descheduler.planning.state import PlanningState
from descheduler.planning.workloads.budgets import Budgets


class _PlacerWithoutNodeFit(Placer):
    def _fails_node_fit(self, disruption: Disruption) -> bool:
        return False


class _WaivingAccounting(Accounting):
    def __init__(self, planning: PlanningState, remedies: Collection[str]) -> None:
        super().__init__(planning)
        self._remedies = remedies

    def _budget_account(
        self, disruption: Disruption, budgets: Budgets, *, surge: bool, any_one_will_do: bool = False
    ) -> Accounts | Refusal:
        account = super()._budget_account(disruption, budgets, surge=surge, any_one_will_do=any_one_will_do)
        if not isinstance(account, Refusal) or account.remedy not in self._remedies:
            return account
        if account.code == Code.SEVERAL_BUDGETS:
            return self._budget_account(disruption, budgets, surge=surge, any_one_will_do=True)
        return {}


class WaivingChecker(MoveChecker):
    """Passes over each protection and budget that one of `remedies` would lift. Its plans are never carried out."""

    def __init__(self, planning: PlanningState, *, remedies: Collection[str]) -> None:
        super().__init__(planning)
        self._remedies, self.accounting = remedies, _WaivingAccounting(planning, remedies)
        if NO_NODE_FIT.remedy in remedies:
            self.placer = _PlacerWithoutNodeFit(planning)

    def obstacles(self, disruption: Disruption) -> Iterator[Refusal]:
        waived = [each for each in objections_to(self.planning, disruption) if each.remedy in self._remedies]
        return (refusal for refusal in super().obstacles(disruption) if refusal not in waived)

    def _admit(self, disruption: Disruption) -> _Terms | Refusal:
        for refusal in objections_to(self.planning, disruption):
            if refusal.remedy not in self._remedies:
                return refusal
        return self._terms(disruption)
