"""Monthly statements, and closing a month for good."""

from datetime import date

from fairgpu.costs.calendar import Calendar, month_name, next_month
from fairgpu.costs.money import CENTS, decimal
from fairgpu.costs.question import Question
from fairgpu.costs.statements import BY, Line, items_of, unbooked
from fairgpu.model.cost_views import Statement, StatementLine
from fairgpu.model.errors import ConflictError
from fairgpu.model.names import account_path, in_branch
from fairgpu.model.phrases import phrase
from fairgpu.model.units import HOUR, to_datetime
from fairgpu.policy.policy import Policy
from fairgpu.service.budgets.authority import known_account
from fairgpu.service.context import Context
from fairgpu.service.costs.tallying import tally
from fairgpu.service.people.access import require_admin
from fairgpu.store.database import Transaction
from fairgpu.store.records import UserRecord
from fairgpu.store.statements import ClosedMonth


class Statements:
    def __init__(self, context: Context) -> None:
        self._context = context

    def get(self, month: date, account: str | None = None) -> Statement:
        """The site's, or one branch's lines of it. Until the month is closed, it is a draft."""
        with self._context.store.read() as transaction:
            policy, months = self._context.policies.current(transaction), transaction.closed_months
            closed = next((each for each in months.all() if each.month == month), None)
            lines = months.lines_in(month) if closed else self._draft(transaction, policy, month)
        lines = [line for line in lines if line.amount or line.of_month == month]
        if account := account_path(account or "") or None:
            lines = [line for line in lines if in_branch(line.item.account, account)]
            account = account if lines else known_account(account, policy)
        terms = closed or policy.file.costs
        return Statement(
            month=month_name(month),
            account=account,
            total=decimal(sum(line.amount for line in lines), CENTS),
            currency=terms.currency,
            time_zone=terms.time_zone,
            closed_at=to_datetime(closed.closed_at) if closed else None,
            closed_by=closed.closed_by if closed else None,
            lines=[_line_view(line, month) for line in lines],
        )

    def close(self, user: UserRecord, month: date) -> Statement:
        """Closing it again changes nothing."""
        context, now = self._context, self._context.clock()
        require_admin(user, phrase("close a month"))
        with context.store.read() as transaction:
            policy, earlier = context.policies.current(transaction), transaction.closed_months.all()
            if any(each.month == month for each in earlier):
                return self.get(month)
            costs = policy.file.costs
            _check_closable(month, earlier, Calendar(costs.time_zone).day_of(now))
            lines = self._draft(transaction, policy, month)
        if not (earlier or lines):
            # A slip in the year would otherwise have to be followed by every month since.
            raise ConflictError(f"{month_name(month)} has no costs; begin with a month that has")
        closed = ClosedMonth(
            month=month,
            currency=costs.currency,
            time_zone=costs.time_zone,
            closed_at=now,
            closed_by=user.name,
        )
        with context.store.write() as transaction:
            if transaction.closed_months.all() != earlier:
                raise ConflictError("somebody else has just closed a month; try again")
            transaction.closed_months.add(closed, lines)
            transaction.audit.note(now, user.name, "close", f"month {month_name(month)}")
        return self.get(month)

    def _draft(self, transaction: Transaction, policy: Policy, month: date) -> list[Line]:
        """The first open month carries the corrections to all that are closed."""
        months, due = transaction.closed_months, [month]
        if (closed := months.all()) and month == next_month(closed[-1].month):
            due += [each.month for each in closed if each.currency == policy.file.costs.currency]
        lines: list[Line] = []
        for each in due:
            question = Question(start=each, end=next_month(each), by=BY)
            items = items_of(tally(transaction, policy, question, self._context.clock()))
            lines += unbooked(each, items, months.booked_for(each))
        return lines


def _check_closable(month: date, earlier: list[ClosedMonth], today: date) -> None:
    name = month_name(month)
    if today < next_month(month):
        raise ConflictError(f"{name} is not over; close it on {next_month(month)} or later")
    if earlier and month != (due := next_month(earlier[-1].month)):
        raise ConflictError(
            f"{name} cannot be closed, as months close in order; the next is {month_name(due)}"
        )


def _line_view(line: Line, month: date) -> StatementLine:
    return StatementLine(
        **line.item._asdict(),
        corrects=None if line.of_month == month else month_name(line.of_month),
        gpu_hours=round(line.card_time / HOUR, 6),
        amount=decimal(line.amount, CENTS),
    )
