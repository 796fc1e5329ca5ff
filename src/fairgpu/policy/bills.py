"""The policy's `costs.bills` and `costs.anomalies`: whose a bill's rows are, and what is a jump."""

from decimal import Decimal
from typing import Self

from pydantic import Field, model_validator

from fairgpu.model.units import DAY
from fairgpu.policy.fields import Duration, Section


class Rows(Section):
    """Those of a bill's rows that match all that is given. `*` stands for any text."""

    tags: dict[str, str] = {}
    service: str | None = None
    sub_account: str | None = None

    @model_validator(mode="after")
    def _not_everything(self) -> Self:
        if not (self.tags or self.service or self.sub_account):
            raise ValueError("it would match every row; give tags, service or sub_account")
        return self


class TagNames(Section):
    """The first of each list that a row has is used."""

    account: list[str] = ["fairgpu.io/account", "account", "fairgpu.io/team", "team"]
    model: list[str] = ["fairgpu.io/model", "model"]
    pipeline: list[str] = ["fairgpu.io/pipeline", "pipeline"]
    user: list[str] = ["fairgpu.io/owner", "owner"]


class BillsSection(Section):
    tags: TagNames = TagNames()
    accounts: dict[str, list[Rows]] = {}
    models: dict[str, list[Rows]] = {}
    pools: dict[str, list[Rows]] = {}
    """Each pool's own machines, which the ledger already counts."""


class AnomaliesSection(Section):
    enabled: bool = True
    min_increase: Decimal = Field(default=Decimal(10), gt=0, lt=10**12)
    """Money a day. A smaller rise is never a jump."""
    change_window: Duration = 3 * DAY
    """From Friday to Monday."""
