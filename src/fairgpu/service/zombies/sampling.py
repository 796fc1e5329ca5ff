"""Watching the GPUs of local jobs."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from statistics import fmean

from fairgpu.backends.local.nvml import Nvml
from fairgpu.model.findings import Action, Finding, Kind, Platform, Resource, Verdict
from fairgpu.model.jobs import JobState, RunId
from fairgpu.model.observations import GpuDay
from fairgpu.model.units import SECOND, day_of
from fairgpu.policy.policy import Policy
from fairgpu.policy.schema import BackendKind
from fairgpu.scanning.survey import Report
from fairgpu.service.chores import Chore
from fairgpu.service.context import Context
from fairgpu.store.database import Transaction
from fairgpu.store.records import JobRecord, RunRecord
from fairgpu.zombies.gpus.local_jobs import Watch, judge_watch
from fairgpu.zombies.tariff import Tariff

_EVERY = 10 * SECOND


def chores(context: Context) -> list[Chore]:
    return [Chore("gpu sampling", _EVERY, Sampler(context).sample)]


def examine_jobs(context: Context, tariff: Tariff) -> Report:
    with context.store.read() as transaction:
        policy = context.policies.current(transaction)
        running = _local_runs(transaction, policy)
        watches = {RunId(each.job, each.run): each for each in transaction.gpu_use.watches()}
    report, now = Report(), context.clock()
    for job, run in running:
        watch, gpus = watches.get(run.id), job.gpus * job.replicas
        verdict, reason, evidence = judge_watch(watch, gpus, policy.file.zombies.idle_gpu, now)
        finding = Finding(
            kind=Kind.IDLE_GPU,
            resource=Resource(
                platform=Platform.JOB,
                type="job",
                name=str(job.id),
                identity=str(run.number),
                owner=job.owner,
                account=job.account,
                labels=job.labels,
            ),
            verdict=verdict,
            reason=reason,
            evidence=evidence,
            cost=tariff.gpus(gpus, watch.gpu_model if watch else None, run.nodes[0]),
            action=Action.STOP if verdict is Verdict.ZOMBIE else None,
        )
        report.findings.append(finding)
    return report


class Sampler:
    """It never reads its watches back, so a new server begins each of them again."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._watches: dict[RunId, Watch] = {}

    def sample(self) -> None:
        context, before = self._context, self._watches
        with context.store.read() as transaction:
            policy = context.policies.current(transaction)
            running = _local_runs(transaction, policy)
        self._watches = {}
        days = list(self._look(running, before, policy)) if running else []
        if before or self._watches:
            with context.store.write() as transaction:
                transaction.gpu_use.replace_watches(self._watches.values())
                _add_up(transaction, days)

    def _look(
        self, running: list[tuple[JobRecord, RunRecord]], before: dict[RunId, Watch], policy: Policy
    ) -> Iterator[GpuDay]:
        """Yields what each run adds to its day."""
        rule, now = policy.file.zombies.idle_gpu, self._context.clock()
        with closing(Nvml()) as nvml:
            for job, run in running:
                watch = before.get(run.id)
                since = watch.sampled_at if watch and watch.unbroken(now) else now
                cards = [nvml.utilisation(card, since) for card in run.cards]
                if not cards or not all(cards):
                    continue
                model, peak = nvml.gpus[run.cards[0]].model, max(map(max, cards))
                if not (watch and watch.unbroken(now)):
                    watch = Watch(
                        job=job.id, run=run.number, gpu_model=model, since=now, sampled_at=now
                    )
                self._watches[run.id] = watch.after(peak, rule, now)
                if time := now - since:
                    yield GpuDay(
                        day=day_of(since),
                        holder=str(job.id),
                        job=job.id,
                        node=run.nodes[0],
                        gpu_model=model,
                        owner=job.owner,
                        labels=job.labels,
                        held=time * len(cards),
                        idle=time * sum(max(card) < rule.under_percent for card in cards),
                        used=round(time * sum(map(fmean, cards)) / 100),
                        peak_percent=peak,
                        covered=time,
                    )


def _add_up(transaction: Transaction, parts: list[GpuDay]) -> None:
    holders = [part.holder for part in parts]
    kept = {
        (each.day, each.holder): each
        for day in {part.day for part in parts}
        for each in transaction.gpu_use.of(day, holders)
    }
    transaction.gpu_use.save([_plus(part, kept.get((part.day, part.holder))) for part in parts])


def _plus(part: GpuDay, day: GpuDay | None) -> GpuDay:
    if day is None:
        return part
    return replace(
        part,
        held=day.held + part.held,
        idle=day.idle + part.idle,
        used=day.used + part.used,
        peak_percent=max(day.peak_percent, part.peak_percent),
        covered=day.covered + part.covered,
    )


def _local_runs(transaction: Transaction, policy: Policy) -> list[tuple[JobRecord, RunRecord]]:
    local = {name for name, pool in policy.pools.items() if pool.backend is BackendKind.LOCAL}
    runs = transaction.runs.open() if local else {}
    jobs = transaction.jobs.with_tasks(runs)
    return [
        (job, runs[job.id])
        for job in jobs
        if job.pool in local and job.gpus and job.state is JobState.RUNNING
    ]
