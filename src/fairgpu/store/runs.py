"""Runs, and the ledger of the time that they held."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Row,
    Select,
    bindparam,
    case,
    func,
    insert,
    literal_column,
    select,
    union_all,
    update,
)

from fairgpu.model.jobs import Claim
from fairgpu.store.records import LedgerEntry, RunRecord
from fairgpu.store.repository import Repository
from fairgpu.store.tables.core import jobs, ledger, runs

_INSERT, _APPEND = insert(runs), insert(ledger)
_SAVE = update(runs).where(runs.c.job == bindparam("of"), runs.c.number == bindparam("nth"))
_ENTRY = [column for column in ledger.c if column.name != "id"]


class Funded(NamedTuple):
    """What an account was charged in the step that begins at `at`, in GPU-milliseconds."""

    account: str
    at: int
    gpu_time: int
    quick_time: int
    """The part that was in the quick lane."""


class Runs(Repository):
    def add(self, records: Collection[RunRecord]) -> None:
        if records:
            self._db.execute(_INSERT, [vars(run) for run in records])

    def save(self, records: Collection[RunRecord]) -> None:
        if records:
            self._db.execute(_SAVE, [{"of": r.job, "nth": r.number} | vars(r) for r in records])

    def of(self, job: int) -> list[RunRecord]:
        return self._all(RunRecord, select(runs).where(runs.c.job == job).order_by(runs.c.number))

    def open(self, ids: Collection[int] | None = None) -> dict[int, RunRecord]:
        """By job."""
        if ids is not None and not ids:
            return {}
        query = select(runs).where(runs.c.ended_at.is_(None))
        query = query if ids is None else query.where(runs.c.job.in_(ids))
        return {run.job: run for run in self._all(RunRecord, query)}

    def open_time_by_sweep(self, now: int) -> dict[int, int]:
        """How long the tasks that are running have run, together."""
        query = (
            select(jobs.c.sweep, func.sum(now - runs.c.started_at))
            .join_from(runs, jobs)
            .where(runs.c.ended_at.is_(None), jobs.c.sweep.is_not(None))
            .group_by(jobs.c.sweep)
        )
        return {sweep: max(0, int(time)) for sweep, time in self._db.execute(query)}


class Ledger(Repository):
    """Entries are only ever added. A stretch is entered when it ends."""

    def append(self, entries: Collection[LedgerEntry]) -> None:
        if entries:
            self._db.execute(_APPEND, [vars(entry) for entry in entries])

    def since(self, pool: str, instant: int) -> list[LedgerEntry]:
        query = select(*_ENTRY).where(ledger.c.pool == pool, ledger.c.ended_at > instant)
        return self._all(LedgerEntry, query)

    def funded_by_step(self, pool: str, start: int, end: int, step: int) -> Iterator[Funded]:
        """The span's funded time, in steps counted from the epoch. The database does the sums."""
        c = ledger.c
        in_span = select(c.account).where(c.pool == pool, c.ended_at > start)
        in_span = in_span.where(c.claim == Claim.FUNDED, c.started_at < end)

        def by_step(entries: Select[Any], until: ColumnElement[int]) -> dict[str, Counter[int]]:
            edges = union_all(
                entries.add_columns(clamp(c.started_at).label("at"), c.gpus.label("gpus")),
                entries.add_columns(clamp(until), -c.gpus),
            ).subquery()
            number, into = edges.c.at // literal_column(str(step), BigInteger), edges.c.at % step
            sums = func.sum(edges.c.gpus), func.sum(edges.c.gpus * into)
            query = select(edges.c.account, number, *sums).group_by(edges.c.account, number)
            return _integrated(self._db.execute(query.order_by(edges.c.account, number)), step)

        def clamp(instant: ColumnElement[int]) -> ColumnElement[int]:
            return case((instant < start, start), (instant > end, end), else_=instant)

        quick_end = case((c.quick_until < c.ended_at, c.quick_until), else_=c.ended_at)
        quick = by_step(in_span.where(c.quick_until > c.started_at), quick_end)
        for account, steps in by_step(in_span, c.ended_at).items():
            for at, gpu_time in steps.items():
                yield Funded(account, at, gpu_time, quick[account][at])

    def funded_since(self, pool: str, instant: int) -> dict[str, int]:
        """GPU-milliseconds by account."""
        start = case((ledger.c.started_at > instant, ledger.c.started_at), else_=instant)
        query = (
            select(ledger.c.account, func.sum(ledger.c.gpus * (ledger.c.ended_at - start)))
            .where(ledger.c.pool == pool, ledger.c.ended_at > instant)
            .where(ledger.c.claim == Claim.FUNDED)
            .group_by(ledger.c.account)
        )
        return {account: int(gpu_time) for account, gpu_time in self._db.execute(query)}


def _integrated(changes: Iterable[Row[Any]], step: int) -> dict[str, Counter[int]]:
    """Each row has a step's net change in GPUs, and the time in it that came before the changes.

    An account's changes add up to nothing, so no GPUs carry over to the next account's rows.
    """
    found: dict[str, Counter[int]] = defaultdict(Counter)
    held = done = 0
    for account, number, change, before in changes:
        for unchanged in range(done + 1, number) if held else ():
            found[account][unchanged * step] = held * step
        held, done = held + int(change), number
        if gpu_time := held * step - int(before):
            found[account][number * step] = gpu_time
    return found
