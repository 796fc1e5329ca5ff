"""The policy's `zombies` section: what counts as one, and what is done about it."""

from typing import Annotated, Self

from pydantic import Field, ModelWrapValidatorHandler, model_validator

from fairgpu.model.findings import Kind
from fairgpu.model.units import DAY, HOUR, MINUTE
from fairgpu.policy.fields import Duration, Section, Span
from fairgpu.policy.thresholds import Thresholds

LEAST_BEFORE_DELETING = 72 * HOUR
Names = Annotated[list[str], Field(min_length=1)]
"""An empty list is refused, since it could be read as all or as none."""


class Schedule(Section):
    every: Span = HOUR
    storage_every: Span = DAY
    jobs_every: Span = 5 * MINUTE


class NoticePeriods(Section):
    """A kind has a period here if, and only if, it has an action."""

    idle_gpu: Duration = 72 * HOUR
    orphan_model: Duration = 7 * DAY
    low_traffic: Duration = 72 * HOUR
    zombie_pipeline: Duration = 7 * DAY
    dead_storage: Duration = 14 * DAY
    expired: Duration = 72 * HOUR
    idle_job: Duration = HOUR
    """In place of `idle_gpu`, for a job of fairgpu's."""
    delete: Duration = LEAST_BEFORE_DELETING

    @model_validator(mode="after")
    def _long_enough_to_delete(self) -> Self:
        if self.delete < LEAST_BEFORE_DELETING:
            raise ValueError('"delete" is under 72h, the least before a deletion; raise it')
        return self


class ActionRule(Section):
    """It allows actions on what matches all that it names."""

    kinds: Annotated[list[Kind], Field(min_length=1)]
    accounts: Names | None = None
    namespaces: Names | None = None
    resources: Names | None = None
    delete: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _blank_is_not_all(cls, value: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Taking the last name off a list must not widen the rule to everything."""
        if isinstance(value, dict):
            value = {k: [] if v is None and k != "delete" else v for k, v in value.items()}
        return validate(value)

    @model_validator(mode="after")
    def _has_actions(self) -> Self:
        for kind in self.kinds:
            if kind not in NoticePeriods.model_fields:
                raise ValueError(f'"{kind}" is only ever reported; remove it from "kinds"')
        if self.delete and Kind.EXPIRED not in self.kinds:
            raise ValueError('only what has expired is deleted; add "expired" or remove "delete"')
        return self


class ZombiesSection(Thresholds):
    scan: Schedule = Schedule()
    notice: NoticePeriods = NoticePeriods()
    actions: list[ActionRule] = []
    actions_per_hour: Annotated[int, Field(ge=0)] = 10
    longest_claim: Span = 90 * DAY
    after_undo: Span = 30 * DAY
    """For this long, what was brought back is left alone."""
