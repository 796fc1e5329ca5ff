"""Forecasts and the weekly report, for the CLI."""

from fairgpu.client.client import Client
from fairgpu.client.transport import segment
from fairgpu.model.reports import Forecast, Sending, WeeklyReport
from fairgpu.model.views import Page


class ReportsClient(Client):
    def forecasts(self) -> list[Forecast]:
        return list(self._api.pages(Page[Forecast], "/budgets/forecasts"))

    def report(self, week: str | None) -> WeeklyReport:
        return self._api.call(WeeklyReport, "GET", f"/reports/{segment(week or 'latest')}")

    def document(self, week: str) -> bytes:
        return self._api.send("GET", f"/reports/{segment(week)}/document").content

    def send_report(self, week: str) -> Sending:
        return self._api.call(Sending, "POST", f"/reports/{segment(week)}/send")
