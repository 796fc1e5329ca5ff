"""Asking Prometheus. A reply that may be partial is an error, never a smaller answer."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec

from fairgpu.connectors.errors import SourceError
from fairgpu.connectors.web import Web
from fairgpu.model.units import SECOND
from fairgpu.settings.prometheus import PrometheusSource


@dataclass(frozen=True)
class Series:
    labels: dict[str, str]
    points: list[tuple[float, float]]
    """Seconds since 1970, and values, which may be NaN or infinite."""


class _Result(msgspec.Struct):
    metric: dict[str, str] = {}
    values: list[tuple[float, float]] = []
    value: tuple[float, float] | None = None


class _Data(msgspec.Struct):
    result: list[_Result] = []


class _Reply(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []


def selector(metric: str, labels: Mapping[str, str], *matchers: str) -> str:
    """The values of `labels` are only ever text, whatever they hold."""
    equal = (f"{name}={quoted(value)}" for name, value in labels.items())
    return f"{metric}{{{','.join([*equal, *matchers])}}}"


def any_of(values: Iterable[str]) -> str:
    """What follows `=~`, to match just these."""
    return quoted("|".join(map(re.escape, sorted(values))))


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class Prometheus:
    def __init__(self, source: PrometheusSource) -> None:
        self._web = Web(source)
        self.name = self._web.name
        self.queries = 0

    def at(self, query: str, instant: int) -> list[Series]:
        return self._ask("query", query=query, time=instant / SECOND)

    def over(self, query: str, start: int, end: int, step: int) -> list[Series]:
        span = {"start": start / SECOND, "end": end / SECOND, "step": step / SECOND}
        return self._ask("query_range", query=query, **span)

    def _ask(self, path: str, **form: str | float) -> list[Series]:
        self.queries += 1
        response = self._web.send("POST", f"api/v1/{path}", data=form)
        try:
            reply = msgspec.json.decode(response.content, type=_Reply, strict=False)
        except msgspec.DecodeError:
            cause = f"it answers HTTP {response.status_code}, and not as Prometheus does"
            raise SourceError(f"{self.name}: {cause}; check the address and the token") from None
        if reply.status != "success" or reply.data is None:
            raise SourceError(f"{self.name} refuses a query: {reply.error}")
        # Before `infos` had a field of its own, a counter not named `_total` drew a warning.
        if warnings := [each for each in reply.warnings if not each.startswith("PromQL info:")]:
            raise SourceError(f"{self.name} warns of its own answer: {warnings[0]}")
        return [Series(r.metric, [r.value] if r.value else r.values) for r in reply.data.result]
