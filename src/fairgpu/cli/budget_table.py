"""The tree of accounts, as a table."""

from fairgpu.cli.output import print_table
from fairgpu.model.views import Budget


def print_budgets(found: list[Budget]) -> None:
    several_pools = len({budget.pool for budget in found}) > 1
    headings = ["POOL", "ACCOUNT", "BUDGET", "USED GPU-HOURS", "STANDING", "LIMIT", "QUOTA"]
    rows = (
        (
            b.pool if several_pools else None,
            indented(b),
            _budget(b),
            f"{_figure(b.used_gpu_hours)} of {_figure(b.window_gpu_hours)}"
            if b.budget_gpus
            else None,
            None if b.standing is None else f"{b.standing:.2f}",
            None
            if b.limit_gpu_hours is None
            else f"{_figure(b.period_gpu_hours)} of {_figure(b.limit_gpu_hours)}",
            b.quota_gpus,
            gpus_in_use(b),
            b.borrowed_gpus,
            b.lent_gpus,
            b.queued_gpus,
            b.foreign_gpus or None,
        )
        for b in found
    )
    print_table([*headings, "GPUS NOW", "BORROWED", "LENT", "QUEUED GPUS", "UNMANAGED"], rows)


def gpus_in_use(budget: Budget) -> int:
    return budget.guaranteed_gpus + budget.funded_gpus + budget.spare_gpus


def indented(budget: Budget) -> str:
    return "  " * budget.account.count("/") + budget.account.rpartition("/")[2]


def _figure(amount: float) -> str:
    if amount >= 100:
        return f"{amount:,.0f}"
    return f"{amount:.3g}" if amount >= 0.001 else "0"


def _budget(budget: Budget) -> str | None:
    gpus = f"{_figure(budget.budget_gpus)} gpus"
    if round(budget.granted_gpus, 2):
        gpus += f", {budget.granted_gpus:+.3g} by grant"
    if budget.budget in (None, gpus):
        return gpus if budget.budget_gpus or budget.granted_gpus else None
    return f"{budget.budget} ({gpus})"
