"""The checks, and running them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from fairgpu.model.findings import Finding, Kind, Platform, Verdict
from fairgpu.model.phrases import phrase
from fairgpu.model.units import DAY
from fairgpu.scanning import aws, expiry, gpus, pipelines, storage, traffic
from fairgpu.scanning.survey import Brief, Report, Survey

_STILL_SERVES = phrase("It still gets requests, so move it to a smaller or a shared GPU.")


class Check(NamedTuple):
    examine: Callable[[Survey, Report], None]
    """It does nothing if its sources are not set."""
    kind: Kind
    """What a failure of the whole check is reported under."""


CHECKS = {
    "gpus": Check(gpus.examine, Kind.IDLE_GPU),
    "traffic": Check(traffic.examine, Kind.ORPHAN_MODEL),
    "expiry": Check(expiry.examine, Kind.EXPIRED),
    "pipelines": Check(pipelines.examine, Kind.ZOMBIE_PIPELINE),
    "aws": Check(aws.examine, Kind.ORPHAN_MODEL),
    "storage": Check(storage.examine, Kind.DEAD_STORAGE),
}
OF_USE = {"gpus", "traffic"}
"""Each heeds the other's signs of life, so the look before an action takes both."""


def scan(brief: Brief, checks: Iterable[str] = CHECKS) -> dict[str, Report]:
    """It changes nothing, and one source's failure stops no other."""
    survey = Survey(brief)
    wanted = {*checks}
    if brief.only and wanted & OF_USE:
        wanted |= OF_USE
    reports = {name: Report() for name in CHECKS if name in wanted}
    for name, report in reports.items():
        with report.reading(name, CHECKS[name].kind):
            CHECKS[name].examine(survey, report)
    if gpu_report := reports.get("gpus"):
        traffic_report = reports.get("traffic", Report())
        _price_orphans(traffic_report, gpu_report)
        _spare_what_serves(gpu_report, traffic_report, brief)
    return reports


def _price_orphans(traffic: Report, gpus: Report) -> None:
    """From metrics alone, only the GPUs' own say what a pod holds."""
    held = {each.resource.key: each.cost for each in gpus.findings if each.kind is Kind.IDLE_GPU}
    traffic.findings = [
        replace(each, cost=held.get(each.resource.key))
        if each.kind is Kind.ORPHAN_MODEL and each.cost is None
        else each
        for each in traffic.findings
    ]


def _spare_what_serves(gpus: Report, traffic: Report, brief: Brief) -> None:
    """A small model can answer all day without stirring its GPU. A notebook's tab only polls."""
    start = brief.now - brief.thresholds.idle_gpu.window - DAY
    days = (*brief.traffic_days, *traffic.traffic_days)
    asked = {day.service for day in days if day.requests and day.day > start}
    served = {
        each.resource.name: each for each in traffic.findings if each.kind is Kind.ORPHAN_MODEL
    }
    # A source in trouble leaves no roll-up, but the requests that it saw were real.
    for name, each in served.items():
        if each.evidence and any(count and at > start for at, count in each.evidence.series):
            asked.add(name)
    complete = traffic.complete

    def heeded(idle: Finding) -> Finding:
        resource = idle.resource
        if not idle.action or resource.platform is Platform.JOB or resource.type == "Notebook":
            return idle
        if resource.name in asked:
            return replace(idle, action=None, advice=_STILL_SERVES)
        if not complete and (own := served.get(resource.name)) and own.verdict is Verdict.UNKNOWN:
            return replace(idle, verdict=Verdict.UNKNOWN, action=None, reason=own.reason)
        return idle

    gpus.findings = list(map(heeded, gpus.findings))
