"""What counts as a zombie, kind by kind."""

from typing import Annotated

from pydantic import Field

from fairgpu.model.units import DAY, HOUR
from fairgpu.policy.fields import Duration, Section, Span

Percent = Annotated[float, Field(ge=0, le=100)]


class IdleGpu(Section):
    under_percent: Percent = 10
    window: Span = 7 * DAY
    job_window: Span = HOUR
    """For a job of fairgpu's that is no service, which must be at zero for this long."""
    longest_gap: Span = 2 * HOUR
    """A longer gap could hide a piece of work, so the verdict is unknown."""


class Oversized(Section):
    window: Span = 7 * DAY
    fill_percent: Annotated[float, Field(gt=0, le=100)] = 80
    """How full the advised number of GPUs would have been at the peak."""
    empty_percent: Percent = 25
    """A node or a time-sliced card that is never fuller than this is mostly empty."""


class PossiblyStuck(Section):
    window: Span = HOUR
    under_power_percent: Percent = 30
    """Of the card's rated power."""


class OrphanModel(Section):
    window: Span = 30 * DAY


class LowTraffic(Section):
    under_per_minute: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1
    window: Span = 48 * HOUR


class ZombiePipeline(Section):
    runs: Annotated[int, Field(ge=2, le=100)] = 3
    metrics_within_percent: Percent = 0.1
    """Training on a GPU is not exactly repeatable, so metrics this close are the same."""


class DeadStorage(Section):
    window: Span = 90 * DAY


class AbandonedUploads(Section):
    window: Span = 7 * DAY
    """For this long, a multipart upload has had no part."""


class OldVersions(Section):
    window: Span = 30 * DAY
    """For this long, a version has been replaced or deleted."""


class Expired(Section):
    default_ttl: Duration = 72 * HOUR
    """For notebooks and experiments that name no expiry. 0 gives them none."""


class Thresholds(Section):
    coverage_percent: Percent = 95
    """With evidence for less of a window than this, the verdict is unknown."""
    idle_gpu: IdleGpu = IdleGpu()
    oversized: Oversized = Oversized()
    possibly_stuck: PossiblyStuck = PossiblyStuck()
    orphan_model: OrphanModel = OrphanModel()
    low_traffic: LowTraffic = LowTraffic()
    zombie_pipeline: ZombiePipeline = ZombiePipeline()
    dead_storage: DeadStorage = DeadStorage()
    abandoned_uploads: AbandonedUploads = AbandonedUploads()
    old_versions: OldVersions = OldVersions()
    expired: Expired = Expired()
