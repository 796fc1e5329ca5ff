"""Reading dcgm-exporter's metrics, in the same few queries whatever the size of the fleet.

Each query is a function of a plain range, which Prometheus works out one series at a time. A
subquery would load every sample at once, and a week of a large fleet is past its limit.
"""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median_low

from fairgpu.connectors.prometheus.api import Prometheus, any_of, matching
from fairgpu.connectors.prometheus.dcgm_labels import Labels, Tracks
from fairgpu.model.units import HOUR, MINUTE, SECOND
from fairgpu.policy.thresholds import Thresholds
from fairgpu.settings.prometheus import GpuMetrics
from fairgpu.zombies.gpus.tracks import COARSEST_SCRAPE, Fault, Reading, Track, apportion

_MOST_STEPS = 10_000
_LATELY = 30 * MINUTE
_HIGHEST_PERCENT = 110
"""The profiling metrics overshoot a little. Above this are sentinels and junk."""
_STEPS_TO_TELL_A_RATE = 6
_Key = frozenset[tuple[str, str]]
_Values = dict[_Key, dict[int, float]]
"""By series, and by the instant at which each step begins."""


@dataclass(frozen=True)
class _Steps:
    """The last one may be cut short."""

    start: int
    end: int
    length: int


@dataclass
class _Metric:
    scale: float
    peaks: _Values
    means: _Values = field(default_factory=dict)
    counts: _Values = field(default_factory=dict)

    def percent(self, value: float) -> float | None:
        percent = value * 100 / self.scale
        return min(100, percent) if 0 <= percent <= _HIGHEST_PERCENT else None


class Dcgm:
    def __init__(self, prometheus: Prometheus, metrics: GpuMetrics, now: int) -> None:
        self._prometheus, self._metrics, self._now = prometheus, metrics, now
        self._utilisation = self._selector(metrics.utilisation)
        self._engine = self._selector(metrics.engine)
        self._intervals: dict[str, int] = {}

    def tracks(self, thresholds: Thresholds) -> list[Track]:
        now = self._now
        window = max(thresholds.idle_gpu.window, thresholds.oversized.window)
        hours = _Steps((now - min(window, _MOST_STEPS * HOUR)) // HOUR * HOUR, now, HOUR)
        utilisation, engine = self._read(hours)
        tracks = Tracks(dict(key) for key in (*utilisation.peaks, *engine.peaks))
        self._note_latest(tracks)
        for track, readings in self._best(tracks, hours, utilisation, engine):
            track.hours = readings
        recent = _Steps(now - thresholds.idle_gpu.job_window, now, thresholds.idle_gpu.job_window)
        for track, readings in self._best(tracks, recent, *self._read(recent)):
            track.recent = readings.get(recent.start)
        self._note_strain(tracks, utilisation, thresholds.possibly_stuck.window)
        apportion(tracks.all(), now)
        return tracks.all()

    def _selector(self, metric: str, **more: str) -> str:
        return self._prometheus.selector(metric, *matching(self._metrics.where), *matching(more))

    def _read(self, steps: _Steps) -> tuple[_Metric, _Metric]:
        """The engine's peaks are read for all cards, and the rest of it where it is needed."""
        asked = [(name, self._utilisation) for name in ("max", "avg", "count")]
        peaks, means, counts, engine_peaks = self._each(steps, *asked, ("max", self._engine))
        utilisation = _Metric(self._metrics.utilisation_scale, peaks, means, counts)
        engine = _Metric(self._metrics.engine_scale, engine_peaks)
        if cards := {dict(key).get("UUID", "") for key in _unserved(utilisation, engine)}:
            only = self._selector(self._metrics.engine, UUID=any_of(cards))
            engine.means, engine.counts = self._each(steps, ("avg", only), ("count", only))
        return utilisation, engine

    def _each(self, steps: _Steps, *asked: tuple[str, str]) -> list[_Values]:
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda each: self._over_time(steps, *each), asked))

    def _over_time(self, steps: _Steps, function: str, series: str) -> _Values:
        values: _Values = defaultdict(dict)
        rest = (steps.end - steps.start) % steps.length
        for start, end, length in (
            (steps.start, steps.end - rest, steps.length),
            (steps.end - rest, steps.end, rest),
        ):
            if start < end:
                query = f"{function}_over_time({series}[{length}ms])"
                for found in self._prometheus.over(query, start + length, end, length):
                    values[frozenset(found.labels.items())].update(
                        (round(at * SECOND) - length, value) for at, value in found.points
                    )
        return dict(values)

    def _note_latest(self, tracks: Tracks) -> None:
        """From raw samples, since an instant query forgets a series after five minutes."""
        for series in (self._engine, self._utilisation):
            for found in self._prometheus.at(f"{series}[{_LATELY}ms]", self._now):
                track, instants = tracks.of(found.labels), [at for at, _ in found.points]
                track.last_seen = max(track.last_seen, round(instants[-1] * SECOND))
                if pauses := [later - earlier for earlier, later in pairwise(instants)]:
                    interval = min(COARSEST_SCRAPE, max(1, round(median_low(pauses) * SECOND)))
                    track.interval = self._intervals[track.node] = interval

    def _note_strain(self, tracks: Tracks, utilisation: _Metric, window: int) -> None:
        power = self._selector(self._metrics.power)
        lowest = f"min_over_time({self._utilisation}[{window}ms])"
        for found in self._prometheus.at(lowest, self._now):
            tracks.of(found.labels).lowest_percent = utilisation.percent(found.points[0][1])
        for found in self._prometheus.at(f"max_over_time({power}[{window}ms])", self._now):
            tracks.of(found.labels).peak_watts = found.points[0][1]

    def _best(
        self, tracks: Tracks, steps: _Steps, utilisation: _Metric, engine: _Metric
    ) -> Iterator[tuple[Track, dict[int, Reading]]]:
        """The engine stands in where utilisation fails, and either can show that a GPU worked."""
        best = self._readings(tracks, steps, utilisation)
        for track, readings in best.items():
            if track.device.instance:
                best[track] = {
                    at: Reading(r.cover, 0, 0, Fault.BLIND) for at, r in readings.items()
                }
        for track, readings in self._readings(tracks, steps, engine).items():
            sound = {at: r for at, r in best[track].items() if not r.fault}
            best[track] |= readings | sound
        for key, peaks in engine.peaks.items():
            readings = best[tracks.of(dict(key))]
            for at, value in peaks.items():
                if (peak := engine.percent(value)) and at in readings and peak > readings[at].peak:
                    readings[at] = readings[at]._replace(peak=peak)
        return iter(best.items())

    def _readings(
        self, tracks: Tracks, steps: _Steps, metric: _Metric
    ) -> dict[Track, dict[int, Reading]]:
        found: dict[Track, dict[int, Reading]] = defaultdict(dict)
        for key, counts in metric.counts.items():
            track = tracks.of(dict(key))
            readings, rate = found[track], self._rate(track, steps, counts)
            peaks, means = metric.peaks.get(key, {}), metric.means.get(key, {})
            for at, count in counts.items():
                expected = rate * min(steps.length, steps.end - at)
                cover = 1 if count >= expected - 1 else count / expected
                peak, mean = metric.percent(peaks.get(at, -1)), metric.percent(means.get(at, -1))
                if peak is None or mean is None:
                    reading = Reading(cover, 0, 0, Fault.JUNK)
                else:
                    reading = Reading(cover, peak, mean)
                readings[at] = readings[at].joined(reading) if at in readings else reading
        return found

    def _rate(self, track: Track, steps: _Steps, counts: dict[int, float]) -> float:
        """The samples a millisecond that a series has when nothing is missing."""
        if len(counts) >= _STEPS_TO_TELL_A_RATE:
            usual = sorted(counts.values())[len(counts) * 3 // 4]
            return max(usual / steps.length, 1 / COARSEST_SCRAPE)
        elsewhere = next(iter(self._intervals.values()), COARSEST_SCRAPE)
        return 1 / self._intervals.get(track.node, elsewhere)


def _unserved(utilisation: _Metric, engine: _Metric) -> Iterator[_Key]:
    """The engine's series for which utilisation is missing, junk or meaningless."""
    for key, steps in engine.peaks.items():
        peaks = utilisation.peaks.get(key, {})
        if _is_mig(dict(key)) or any(
            utilisation.percent(peaks.get(at, -1)) is None for at in steps
        ):
            yield key


def _is_mig(labels: Labels) -> bool:
    return "GPU_I_ID" in labels or "GPU_I_PROFILE" in labels
