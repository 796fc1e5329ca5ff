"""GPU time delivered against owed, measured as a replay measures it."""

from collections.abc import Iterator

from fairgpu.model.reports import Delivery
from fairgpu.model.units import HOUR
from fairgpu.policy.rules import rules_for
from fairgpu.policy.transfers import overlaid
from fairgpu.service.context import Context
from fairgpu.simulation.owed import owed_by


def deliveries(context: Context, start: int, end: int) -> Iterator[Delivery]:
    """For each leaf that asked for any. Its due is by today's policy and pool, and its grants."""
    backends = context.loop.engine.backends
    with context.store.read() as transaction:
        policy = context.policies.current(transaction)
        for pool in filter(backends.__contains__, policy.pools):
            size = sum(node.gpus for node in backends[pool].nodes())
            rules = rules_for(policy, pool, size, strict=False)
            due = overlaid(rules, transaction.grants.transfers(start), start, end).entitlements()
            owed = {
                account: owed_by(jobs, due.get(account, 0), [start, end])
                for account, jobs in transaction.demand.asked(pool, start, end)
            }
            delivered = transaction.demand.delivered(pool, start, end)
            for account in sorted({*owed, *delivered}):
                before, after = owed.get(account, (0, 0))
                yield Delivery(
                    pool=pool,
                    account=account,
                    owed_gpu_hours=round((after - before) / HOUR, 3),
                    delivered_gpu_hours=round(delivered[account] / HOUR, 3),
                )


def roll_up(context: Context) -> None:
    """Keep those of the lookback window. They take too long to work out while a page waits."""
    now = context.clock()
    found = list(deliveries(context, now - context.loop.engine.policy.scheduling.lookback, now))
    with context.store.write() as transaction:
        transaction.deliveries.replace(found)
