"""Importing cloud bills.

An import is staged part by part, in short transactions, and begins to count in one more. All of it
is in the database, so any replica can take any step.
"""

import secrets
from collections.abc import Iterable
from datetime import date
from decimal import Decimal

from fairgpu.costs.bill_owners import BillOwners
from fairgpu.costs.bill_sums import costs_in, fingerprint, totals
from fairgpu.costs.money import ZERO
from fairgpu.model.bills import (
    LARGEST_COST,
    Bill,
    BillImport,
    BillPart,
    Change,
    ImportedBill,
    trimmed,
)
from fairgpu.model.errors import InvalidError, NotFoundError
from fairgpu.model.phrases import phrase
from fairgpu.model.text import check_text, parse_id
from fairgpu.model.units import HOUR, to_datetime
from fairgpu.service.context import Context
from fairgpu.service.people.access import require_admin
from fairgpu.store.bills import BillRecord, Detail, ImportRecord, packed
from fairgpu.store.database import Transaction
from fairgpu.store.records import UserRecord

_ABANDONED_AFTER = HOUR
_LONGEST_SOURCE = 2048


class Bills:
    def __init__(self, context: Context) -> None:
        self._context = context

    def listed(self, user: UserRecord) -> list[Bill]:
        require_admin(user, phrase("list bills"))
        with self._context.store.read() as transaction:
            return [_view(bill) for bill in transaction.bills.current()]

    def begin(self, user: UserRecord, source: str, as_of: int | None = None) -> BillImport:
        """An export that is older, by `as_of`, never replaces a newer one."""
        require_admin(user, phrase("import bills"))
        check_text(source, "the name of a bill's files", _LONGEST_SOURCE)
        now = self._context.clock()
        record = ImportRecord(
            id=secrets.token_hex(12),
            source=source,
            author=user.name,
            as_of=as_of or now,
            touched_at=now,
        )
        with self._context.store.write() as transaction:
            transaction.bills.save_import(record)
            return BillImport(id=record.id, currency=self._currency(transaction))

    def add(self, user: UserRecord, import_id: str, part: BillPart) -> None:
        require_admin(user, phrase("import bills"))
        _check(part)
        rows, mark = packed(part.charges), fingerprint(part.charges)
        billed, effective = totals(costs_in(*part.charges))
        with self._context.store.write() as transaction:
            going = _going(transaction, import_id)
            if part.currency != (currency := self._currency(transaction)):
                raise InvalidError(
                    f"the bill is not in {currency}, the site's currency; convert it"
                )
            going.touched_at = self._context.clock()
            new = BillRecord(
                **vars(part.key),
                import_id=going.id,
                currency=currency,
                source=going.source,
                as_of=going.as_of,
                imported_at=going.touched_at,
                imported_by=going.author,
            )
            bill = _same(new, transaction.bills.staged(going.id)) or new
            bill.rows += part.rows
            bill.billed += billed
            bill.effective += effective
            bill.fingerprint = str(fingerprint((), int(bill.fingerprint) + mark))
            bill.first_day = min(filter(None, (bill.first_day, part.first_day)), default=None)
            bill.until = max(filter(None, (bill.until, part.until)), default=None)
            transaction.bills.save(bill)
            transaction.bills.add_charges(bill.id, rows)
            transaction.bills.save_import(going)

    def finish(self, user: UserRecord, import_id: str) -> list[ImportedBill]:
        require_admin(user, phrase("import bills"))
        with self._context.store.write() as transaction:
            _going(transaction, import_id)
            current = transaction.bills.current()
            outcomes = [
                self._put_in_force(transaction, bill, _same(bill, current))
                for bill in transaction.bills.staged(import_id)
            ]
            transaction.bills.end_import(import_id)
        return [
            ImportedBill(
                change=change,
                bill=_view(bill),
                replaced=_view(replaced) if replaced else None,
                in_ledger=self._in_ledger(bill),
            )
            for change, bill, replaced in outcomes
        ]

    def abandon(self, user: UserRecord, import_id: str) -> None:
        require_admin(user, phrase("import bills"))
        with self._context.store.write() as transaction:
            transaction.bills.end_import(_going(transaction, import_id).id)

    def remove(self, user: UserRecord, bill_id: str) -> Bill:
        require_admin(user, phrase("remove a bill"))
        with self._context.store.write() as transaction:
            for bill in transaction.bills.current():
                if bill.id == parse_id(bill_id):
                    bill.counts = False
                    transaction.bills.save(bill)
                    self._audit(transaction, user.name, "remove-bill", bill, bill.source)
                    return _view(bill)
        raise NotFoundError(f'there is no bill "{bill_id}"; see `fairgpu costs bills`')

    def sweep(self) -> None:
        """Free the room that replaced bills and unfinished imports take."""
        with self._context.store.write() as transaction:
            transaction.bills.end_imports_untouched_since(self._context.clock() - _ABANDONED_AFTER)
        more = True
        while more:
            with self._context.store.write() as transaction:
                more = transaction.bills.sweep()

    def _put_in_force(
        self, transaction: Transaction, bill: BillRecord, earlier: BillRecord | None
    ) -> tuple[Change, BillRecord, BillRecord | None]:
        detail = bill.source
        if earlier:
            same = (earlier.fingerprint, earlier.currency) == (bill.fingerprint, bill.currency)
            if same or earlier.as_of > bill.as_of:
                earlier.as_of = max(earlier.as_of, bill.as_of)
                transaction.bills.save(earlier)
                return Change.UNCHANGED, earlier, None
            earlier.counts = False
            transaction.bills.save(earlier)
            detail += f", in place of {trimmed(earlier.billed):f} from {earlier.source}"
        bill.counts = True
        transaction.bills.save(bill)
        self._audit(transaction, bill.imported_by, "import-bill", bill, detail)
        return Change.REPLACED if earlier else Change.ADDED, bill, earlier

    def _audit(
        self, transaction: Transaction, actor: str, action: str, bill: BillRecord, source: str
    ) -> None:
        subject = f"{bill.provider} {bill.billing_account} {bill.period}"
        detail = f"{trimmed(bill.billed):f} {bill.currency} from {source}"
        transaction.audit.note(self._context.clock(), actor, action, subject, detail)

    def _in_ledger(self, bill: BillRecord) -> Decimal:
        with self._context.store.read() as transaction:
            owners = BillOwners(self._context.policies.current(transaction))
            left_out = (
                totals(charges.resources[""])[0]
                for charges in transaction.bills.charges(date.min, date.max, [bill], Detail.TOTALS)
                if not owners.of(charges.service, charges.sub_account, charges.tags)
            )
            return trimmed(sum(left_out, ZERO))

    def _currency(self, transaction: Transaction) -> str:
        return self._context.policies.current(transaction).file.costs.currency


def _going(transaction: Transaction, import_id: str) -> ImportRecord:
    if record := transaction.bills.get_import(import_id):
        return record
    raise NotFoundError("this import has ended, or was left for an hour; begin it again")


def _same(bill: BillRecord, others: Iterable[BillRecord]) -> BillRecord | None:
    key = bill.payer, bill.period
    return next((other for other in others if (other.payer, other.period) == key), None)


def _check(part: BillPart) -> None:
    """The reader of files has checked all this, but parts may also come from other programs."""
    if not 0 <= part.rows < 2**40:
        raise InvalidError("rows is out of range; count the rows that this part stands for")
    names = [part.key.provider, part.key.billing_account]
    for charges in part.charges:
        names += charges.service, charges.sub_account
    for _, billed, effective in costs_in(*part.charges):
        if not (-LARGEST_COST < billed < LARGEST_COST and -LARGEST_COST < effective < LARGEST_COST):
            raise InvalidError(f"a cost is {LARGEST_COST:,} or more; correct it")
    if "\0" in "".join(names):
        raise InvalidError("a name holds a control character; remove it")


def _view(bill: BillRecord) -> Bill:
    return Bill(
        id=str(bill.id),
        provider=bill.provider,
        billing_account=bill.billing_account,
        period=bill.period,
        currency=bill.currency,
        rows=bill.rows,
        billed=trimmed(bill.billed),
        effective=trimmed(bill.effective),
        source=bill.source,
        imported_at=to_datetime(bill.imported_at),
        imported_by=bill.imported_by,
    )
