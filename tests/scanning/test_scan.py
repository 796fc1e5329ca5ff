"""What the checks of GPUs and of traffic take from each other."""

import pytest

from fairgpu.connectors.errors import SourceError
from fairgpu.model.findings import Action, Evidence, Finding, Kind, Platform, Resource, Verdict
from fairgpu.model.phrases import verbatim
from fairgpu.model.units import DAY
from fairgpu.scanning.scan import CHECKS, Check, scan
from fairgpu.scanning.survey import Brief
from fairgpu.settings.file import Sources

NOW = 20_000 * DAY
MODEL = Resource(platform=Platform.KUBERNETES, type="Deployment", name="shop/model")


@pytest.mark.parametrize(
    ("asked_ago", "down", "expected"),
    [
        (None, False, ("zombie", Action.STOP)),
        (20 * DAY, False, ("zombie", Action.STOP)),
        (2 * DAY, False, ("zombie", None)),
        (None, True, ("unknown", None)),
    ],
)
def test_the_look_before_stopping_idle_gpus_heeds_requests(monkeypatch, asked_ago, down, expected):
    about = {"resource": MODEL, "reason": verbatim("so it seems")}

    def gpus(_, report):
        idle = Finding(kind=Kind.IDLE_GPU, verdict=Verdict.ZOMBIE, action=Action.STOP, **about)
        report.findings.append(idle)

    def traffic(_, report):
        evidence = Evidence(start=0, end=NOW, series=[(NOW - asked_ago, 1)] if asked_ago else [])
        verdict = Verdict.ACTIVE if asked_ago else Verdict.UNKNOWN
        report.findings.append(
            Finding(kind=Kind.ORPHAN_MODEL, verdict=verdict, evidence=evidence, **about)
        )
        if down:
            raise SourceError("it is down")

    monkeypatch.setitem(CHECKS, "gpus", Check(gpus, Kind.IDLE_GPU))
    monkeypatch.setitem(CHECKS, "traffic", Check(traffic, Kind.ORPHAN_MODEL))
    [found] = scan(Brief(sources=Sources(), now=NOW, only=MODEL), ["gpus"])["gpus"].findings
    assert (found.verdict, found.action) == expected
