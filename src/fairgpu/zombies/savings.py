"""What measures have saved, and what could still be saved."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from fairgpu.model.findings import Basis, Cost, Kind
from fairgpu.model.savings import Saving
from fairgpu.model.units import HOUR
from fairgpu.zombies.cases import Case, Measure
from fairgpu.zombies.tariff import HOURS_A_MONTH


def savings(measures: Iterable[Measure], start: int, end: int) -> list[Saving]:
    """Each counts from when it was done until it was last seen to hold."""
    parts = []
    for measure in measures:
        if (cost := measure.saving) and measure.done_at is not None:
            held = min(end, measure.held_until) - max(start, measure.done_at)
            parts.append((cost, cost.per_month * max(0, held) / (HOURS_A_MONTH * HOUR)))
    return added_up(parts)


def added_up(parts: Iterable[tuple[Cost, Decimal]]) -> list[Saving]:
    """Currencies are kept apart, and so are cash and estimates."""
    sums: defaultdict[tuple[str, bool, bool], Decimal] = defaultdict(Decimal)
    for cost, amount in parts:
        sums[cost.currency, cost.cash, cost.basis is Basis.ESTIMATE] += amount
    return [Saving(round(amount, 2), *sort) for sort, amount in sorted(sums.items()) if amount]


def dearest(cases: Iterable[Case]) -> list[tuple[Cost, Case]]:
    """Those not yet acted on, dearest first. A resource can be saved once, so it comes once."""
    waiting = (c for c in cases if not c.in_force and c.kind is not Kind.SPEND_ANOMALY)
    priced = [(case.finding.cost, case) for case in waiting if case.finding.cost]
    firsts: dict[str, tuple[Cost, Case]] = {}
    for cost, case in sorted(priced, key=lambda each: -each[0].per_month):
        firsts.setdefault(case.resource.key, (cost, case))
    return list(firsts.values())
