"""Showback over a month's ledger on SQLite. The figures are for the use case, without HTTP."""

import random
import sys
import tempfile
import time
from contextlib import closing
from datetime import date
from pathlib import Path

from sqlalchemy import insert

from benchmarks.figures import percentile, show
from fairgpu.costs.calendar import Calendar
from fairgpu.costs.question import Question
from fairgpu.model.jobs import Claim, JobState, Outcome
from fairgpu.model.nodes import NodeInfo
from fairgpu.model.observations import GpuDay, TrafficDay
from fairgpu.model.units import DAY, HOUR, MINUTE
from fairgpu.service.costs.rolling import Roller
from fairgpu.service.costs.stocktaking import take_stock
from fairgpu.store.records import JobRecord
from fairgpu.store.tables.core import jobs, ledger, runs
from tests.service.rig import Rig

FIRST, AFTER = date(2026, 3, 1), date(2026, 4, 1)
START, END = map(Calendar("America/New_York").start_of, (FIRST, AFTER))
ACCOUNTS, USERS, PROJECTS, MODELS = 1000, 3000, 2, 300
"""Each user has that many projects, and each project one model and one pipeline."""
POLICY = """\
pools:
  main: {nodes: {gpus: 8}, price: {2026-01-01: 2.50, 2026-03-16: 2.20}, spare_price: 0.80}
costs: {time_zone: America/New_York}
accounts:
""" + "".join(
    f"  d{division}:\n    accounts:\n"
    + "".join(f"      t{team}: {{}}\n" for team in range(division, ACCOUNTS, 20))
    for division in range(20)
)
CHUNK = 20_000


def one_job(number, count, chance):
    """Rows for one job with one run. A tenth are preempted, and a tenth show idle time."""
    user, project = chance.randrange(USERS), chance.randrange(PROJECTS)
    team, gpus = user % ACCOUNTS, chance.choice((1, 1, 1, 2, 4, 8))
    end = START + (END - START) * number // count
    start = end - MINUTE - min(3 * DAY, int(chance.lognormvariate(0, 1.5) * 20 * MINUTE))
    claim = chance.choice((Claim.FUNDED, Claim.FUNDED, Claim.GUARANTEED, Claim.SPARE))
    model = f"m{(user * PROJECTS + project) % MODELS}"
    labels = {"model": model, "pipeline": f"p{team}-{project}", "project": f"u{user}-{project}"}
    place = {"pool": "main", "account": f"d{team % 20}/t{team}", "gpus": gpus}
    span = {"job": number, "claim": claim, "started_at": start, "ended_at": end}
    job = JobRecord(
        **{"id": number, "name": "train", "owner": f"u{user}", "labels": labels, **place},
        replicas=1,
        cpus=0,
        memory=0,
        min_runtime=HOUR,
        resumable=True,
        max_preemptions=None,
        retries=0,
        command=["train"],
        directory=None,
        after=[],
        submitted_at=start,
        queued_at=start,
        ended_at=end,
        priority=0,
        timeout=3 * DAY,
        state=JobState.SUCCEEDED,
    )
    outcome = Outcome.PREEMPTED if chance.random() < 0.1 else Outcome.FINISHED
    run = span | {"number": 1, "nodes": ["n0"], "cards": [], "claim_since": end, "quick": False}
    run |= {"slice_end": start + HOUR, "stopped_at": end - MINUTE // 2, "outcome": outcome}
    time_held = gpus * min(end - start, end % DAY)
    seen = GpuDay(
        day=end - end % DAY,
        holder=str(number),
        job=number,
        held=time_held,
        idle=time_held // 2,
        used=0,
        peak_percent=50,
        covered=time_held // gpus,
    )
    entry = span | place | {"run": 1, "quick_until": 0}
    return vars(job), run, entry, seen if chance.random() < 0.1 else None


def fill(rig, count):
    chance = random.Random(1)
    rig.now, rig.site.node = START, NodeInfo("n0", count // 200)
    take_stock(rig.service.context)
    rig.now = END
    for first in range(1, count + 1, CHUNK):
        made = [one_job(n, count, chance) for n in range(first, min(first + CHUNK, count + 1))]
        *rows, seen = zip(*made, strict=True)
        with rig.store.write() as transaction:
            for table, its_rows in zip((jobs, runs, ledger), rows, strict=True):
                transaction.connection.execute(insert(table), its_rows)
            transaction.gpu_use.save(filter(None, seen))
    with rig.store.write() as transaction:
        transaction.traffic.save(
            TrafficDay(day=day, source="s", service=m, model=m, requests=10**6, covered=DAY)
            for day in range(START - START % DAY, END, DAY)
            for m in (f"m{number}" for number in range(30))
        )


def measure(name, work, *, times=1, **target):
    walls, cpus = [], []
    for _ in range(times):
        wall, cpu = time.perf_counter(), time.process_time()
        result = work()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    show(f"{name} (CPU {percentile(cpus, 0.5):.2f} s)", percentile(walls, 0.5), "s", **target)
    return result


def bench(count, target):
    print(
        f"  {count:,} runs, {ACCOUNTS:,} accounts, {USERS:,} users, {USERS * PROJECTS:,} projects"
    )
    with tempfile.TemporaryDirectory() as folder, closing(Rig(Path(folder, "db"), POLICY)) as rig:
        fill(rig, count)

        def ask(by, **more):
            question = Question(start=FIRST, end=AFTER, by=tuple(by.split(",")), **more)
            return lambda: rig.service.showback.show(question).total

        totals = {measure("by account, with nothing rolled up", ask("account"))}
        measure("rolling it all up", Roller(rig.service.context).catch_up)
        for by in ("account", "user", "model,month", "pool", "label:project"):
            totals.add(measure(f"by {by}", ask(by), times=5, at_most=target))
        with rig.store.write() as transaction:
            transaction.roll_up.mark_stale([END - DAY])
        totals.add(
            measure("by account, a day's metrics pending", ask("account"), times=5, at_most=target)
        )
        totals.add(measure("by day and division", ask("day,account", depth=1), times=3))
        totals.add(measure("by day and account", ask("day,account"), times=3))
        totals.add(measure("by job, the dearest 100", ask("job", limit=100)))
        measure("one account, by job", ask("job", where={"account": "d0/t0"}), times=3)
        measure("one job", ask("job", where={"job": str(count // 2)}), times=5)
        assert len(totals) == 1, totals


def main():
    bench(100_000, 0.3)
    bench(1_000_000, 1)


if __name__ == "__main__":
    bench(int(sys.argv[1]), 1)
