"""Zombie cases, for the CLI."""

from collections.abc import Iterator, Sequence

from fairgpu.client.client import Client
from fairgpu.client.transport import segment
from fairgpu.model.cases import CaseDetail, CaseView, ExemptionSpec, ExemptionView, ScanView
from fairgpu.model.views import Page


class ZombiesClient(Client):
    def cases(self, **only: str | Sequence[str] | None) -> Iterator[CaseView]:
        return self._api.pages(Page[CaseView], "/zombies/cases", only)

    def case(self, case: str) -> CaseDetail:
        return self._api.call(CaseDetail, "GET", f"/zombies/cases/{segment(case)}")

    def claim(self, case: str, until: str, reason: str) -> CaseDetail:
        return self._change(case, "claim", {"until": until, "reason": reason})

    def renew(self, case: str, until: str | None = None) -> CaseDetail:
        return self._change(case, "renew", {"until": until})

    def undo(self, case: str) -> CaseDetail:
        return self._change(case, "undo", None)

    def exemptions(self) -> list[ExemptionView]:
        return list(self._api.pages(Page[ExemptionView], "/zombies/exemptions"))

    def add_exemption(self, spec: ExemptionSpec) -> ExemptionView:
        return self._api.call(ExemptionView, "POST", "/zombies/exemptions", spec)

    def remove_exemption(self, exemption: str) -> ExemptionView:
        return self._api.call(ExemptionView, "DELETE", f"/zombies/exemptions/{segment(exemption)}")

    def scans(self) -> list[ScanView]:
        return list(self._api.pages(Page[ScanView], "/zombies/scans"))

    def request_scan(self, checks: Sequence[str] = ()) -> list[ScanView]:
        return self._api.call(
            Page[ScanView], "POST", "/zombies/scans", {"checks": list(checks)}
        ).items

    def _change(self, case: str, how: str, body: object) -> CaseDetail:
        return self._api.call(CaseDetail, "POST", f"/zombies/cases/{segment(case)}/{how}", body)
