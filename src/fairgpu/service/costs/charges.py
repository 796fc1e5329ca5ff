"""What the bills say, without what the ledger already counts."""

from collections.abc import Iterator
from datetime import date

from fairgpu.costs.bill_owners import BillOwners, Owner
from fairgpu.policy.policy import Policy
from fairgpu.store.bills import Detail, StoredCharges
from fairgpu.store.database import Transaction


def owned_charges(
    transaction: Transaction, policy: Policy, start: date, end: date, detail: Detail
) -> Iterator[tuple[Owner, StoredCharges]]:
    """A bill's days are its provider's in any time zone, so a month agrees with its invoice."""
    owners, bills = BillOwners(policy), transaction.bills.current(policy.file.costs.currency)
    for charges in transaction.bills.charges(start, end, bills, detail):
        if owner := owners.of(charges.service, charges.sub_account, charges.tags):
            yield owner, charges
