"""What zombies are priced by."""

from dataclasses import replace

from fairgpu.service.context import Context
from fairgpu.service.costs.bill_lines import billed_a_month
from fairgpu.zombies.tariff import Tariff, tariff_of


def tariff_for(context: Context) -> Tariff:
    now = context.clock()
    with context.store.read() as transaction:
        policy = context.policies.current(transaction)
        pools = {name: node.pool for name, node in transaction.pool_history.nodes().items()}
        billed = billed_a_month(transaction, policy, now)
    return replace(tariff_of(policy, now, pools), billed_a_month=billed)
