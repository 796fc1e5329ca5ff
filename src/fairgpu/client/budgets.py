"""Dividing budgets, dated changes, requests and grants, for the CLI."""

from collections.abc import Iterator, Sequence

from fairgpu.client.client import Client
from fairgpu.client.transport import segment
from fairgpu.model.divisions import (
    BudgetChange,
    ChangeState,
    DatedChange,
    Divided,
    DivisionOrder,
    Restoration,
)
from fairgpu.model.grants import Decision, Grant, GrantSpec, GrantState
from fairgpu.model.views import Page


class BudgetsClient(Client):
    def divide(self, order: DivisionOrder) -> Divided:
        return self._api.call(Divided, "POST", "/budgets/divide", order)

    def restore(self, number: int, how: Restoration) -> Divided:
        return self._api.call(Divided, "POST", f"/policy/revisions/{number}/restore", how)

    def history(self, account: str) -> list[BudgetChange]:
        query = {"account": account}
        return list(self._api.pages(Page[BudgetChange], "/budgets/history", query))

    def changes(self, state: ChangeState | None) -> list[DatedChange]:
        return list(self._api.pages(Page[DatedChange], "/budgets/changes", {"state": state}))

    def cancel_change(self, change: str) -> DatedChange:
        return self._api.call(DatedChange, "POST", f"/budgets/changes/{segment(change)}/cancel")

    def grants(self, states: Sequence[GrantState], account: str | None) -> Iterator[Grant]:
        return self._api.pages(Page[Grant], "/grants", {"state": [*states], "account": account})

    def ask(self, spec: GrantSpec) -> Grant:
        return self._api.call(Grant, "POST", "/grant-requests", spec)

    def give(self, spec: GrantSpec) -> Grant:
        return self._api.call(Grant, "POST", "/grants", spec)

    def approve(self, grant: str, decision: Decision) -> Grant:
        return self._api.call(Grant, "POST", f"/grants/{segment(grant)}/approve", decision)

    def decline(self, grant: str, decision: Decision) -> Grant:
        return self._api.call(Grant, "POST", f"/grants/{segment(grant)}/decline", decision)

    def end(self, grant: str) -> Grant:
        return self._api.call(Grant, "POST", f"/grants/{segment(grant)}/end")
