"""Gathers everything that costs money in a span of days, each thing once."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import date

from fairgpu.costs.calendar import ONE_DAY, Calendar, by_month, days
from fairgpu.costs.capacity import Capacity, PoolPrices
from fairgpu.costs.holdings import Holder, Holding
from fairgpu.costs.money import ticks
from fairgpu.costs.question import Dimension, Question
from fairgpu.costs.tally import Tally
from fairgpu.policy.policy import Policy
from fairgpu.service.costs.bill_lines import bill_lines
from fairgpu.service.costs.observing import Observations
from fairgpu.store.bills import Detail
from fairgpu.store.database import Transaction


def prices_in(policy: Policy) -> dict[str, PoolPrices]:
    return {
        name: PoolPrices(pool.gpu_price, pool.spare_gpu_price, pool.has_gpus)
        for name, pool in policy.pools.items()
    }


def tally(
    transaction: Transaction, policy: Policy, question: Question, now: int, *, bills: bool = True
) -> Tally:
    gathering = _Gathering(transaction, policy, question, now)
    gathering.add_gpu_time()
    if bills and not {Dimension.JOB, Dimension.POOL} & question.where.keys():
        gathering.add_bills()
    return gathering.tally


class _Gathering:
    def __init__(
        self, transaction: Transaction, policy: Policy, question: Question, now: int
    ) -> None:
        self._transaction, self._policy, self._question = transaction, policy, question
        self._now, self._daily = now, Dimension.DAY in question.by
        self._calendar = calendar = Calendar(policy.file.costs.time_zone)
        self._start, self._end = calendar.start_of(question.start), calendar.start_of(question.end)
        pools = transaction.pool_history
        sizes, prices = pools.sizes(self._start, self._end), pools.prices() | prices_in(policy)
        self._capacity = Capacity(sizes, prices, calendar, self._start, min(self._end, now))
        self._held = Counter[tuple[str | None, date]]()
        self.tally = Tally(question, self._capacity)

    def add_gpu_time(self) -> None:
        """From the roll-up as far as that has got, and for the rest from what it is made of."""
        transaction, question, span = self._transaction, self._question, (self._start, self._end)
        position = (
            None if question.names_jobs else transaction.roll_up.position(self._calendar.time_zone)
        )
        job = int(question.where[Dimension.JOB]) if Dimension.JOB in question.where else None
        account, stale = question.where.get(Dimension.ACCOUNT), set(transaction.roll_up.stale())

        def unrolled() -> Iterator[Holding]:
            of_jobs = None if job is None else {job}
            for stretch in transaction.holdings.stretches(
                *span, self._now, after=position or 0, account=account, of_jobs=of_jobs
            ):
                stale.update(stretch.lost_midnights())
                yield from stretch.by_day(self._calendar, *span)

        self._add(unrolled())
        observations = Observations(self._transaction, self._policy, self._now)
        midnights = [at for at in observations.midnights(*span) if position is None or at in stale]
        if position is not None:
            self._add_rolled_up(without=midnights)
        observed = (part for each in midnights for part in observations.on(each, job, account))
        self._add(part for part in observed if question.start <= part.day < question.end)
        if question.covers_pools:
            self.tally.add_unheld(self._held)

    def add_bills(self) -> None:
        question, detail = self._question, Detail.DAYS if self._daily else Detail.TOTALS
        if Dimension.RESOURCE in question.needs:
            detail = Detail.RESOURCES
        spans = [(question.start, question.end)]
        if Dimension.MONTH in question.by and detail is Detail.TOTALS:
            spans = by_month(*spans[0])
        for start, end in spans:
            for line in bill_lines(self._transaction, self._policy, start, end, detail):
                owner = line.account, line.user, line.model, line.pipeline
                holder = Holder(None, *owner, line.labels, None, line.resource, line.service)
                amount = line.effective if question.effective else line.billed
                self.tally.add_billed(holder, line.day or start, ticks(amount))

    def _add_rolled_up(self, without: Collection[int]) -> None:
        roll_up, question = self._transaction.roll_up, self._question
        start = max(question.start, roll_up.first_day() or question.end)
        end = min(question.end, self._calendar.day_of(self._now) + 2 * ONE_DAY)
        if question.covers_pools:
            self._held += roll_up.held_by_pool(start, end, without)
        spans = [(start, end)] if self._daily else self._capacity.steady_spans(days(start, end))
        for first, last in (part for span in spans for part in by_month(*span)):
            self.tally.add_holdings(roll_up.summed(first, last, without, question))

    def _add(self, holdings: Iterable[Holding]) -> None:
        def counted() -> Iterator[Holding]:
            for holding in holdings:
                self._held[holding.holder.pool, holding.day] += holding.held
                yield holding

        self.tally.add_holdings(counted())
