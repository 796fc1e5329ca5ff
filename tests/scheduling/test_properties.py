"""What must hold after every cycle of every history. The checks do their own sums."""

import os
from collections import Counter

import pytest

from fairgpu.model.jobs import Claim
from fairgpu.model.units import NEVER
from fairgpu.policy.schema import Sharing
from fairgpu.scheduling.feasibility import EmptyPool
from fairgpu.scheduling.messages import Cause, Start, Stop
from tests.scheduling.harness import Lab
from tests.scheduling.histories import LEAVES, play

SEEDS = range(int(os.getenv("FAIRGPU_TEST_SEEDS", "40")))


def under(path, jobs):
    return [job for job in jobs if f"{job.request.account}/".startswith(f"{path}/")]


def gpus_of(jobs, *claims):
    return sum(job.width for job in jobs if not claims or job.claim in claims)


def load(jobs):
    """GPUs, CPUs and memory, by node."""
    used = Counter()
    for job in jobs:
        shape = job.request.shape
        for node in job.start.nodes:
            used.update({(node, 0): shape.gpus, (node, 1): shape.cpus, (node, 2): shape.memory})
    return used


class AuditedLab(Lab):
    """Holds under any change of policy or nodes."""

    def cycle(self):
        decisions = super().cycle()
        assert self.scheduler.cycle() == [], "a second cycle decided something"
        if decisions:
            self.check_nodes()
        for decision in decisions:
            job = self.jobs[decision.job]
            if isinstance(decision, Stop):
                assert self.now >= job.start.slice_end, "a slice was broken"
            elif isinstance(decision, Start):
                self.check_start(job, decision)
        self.check_meters()
        return decisions

    def check_nodes(self):
        used = load(self.holding())
        for node in self.nodes:
            for index, size in enumerate((node.gpus, node.cpus, node.memory)):
                assert used[node.name, index] <= size, "something was given twice"

    def check_start(self, job, start):
        request = job.request
        assert len(start.nodes) == request.shape.replicas
        assert not self.draining & set(start.nodes)
        if start.claim is Claim.SPARE:
            assert request.resumable or not request.min_runtime
        else:
            assert start.slice_end == self.now + request.min_runtime

    def check_meters(self):
        spent = self.spent_in_period()
        for path in LEAVES:
            assert self.scheduler.cluster.accounts[path].spent_in_period(self.now) == spent[path]


class SteadyLab(AuditedLab):
    """Holds while the policy and the nodes stay as they are."""

    def cycle(self):
        decisions = super().cycle()
        self.check_promises()
        if decisions:
            # A run that is stopping when its account's limit is reached still gets its grace.
            jobs = [j for j in self.holding() if j.running or j.claim is j.start.claim]
            assert self.within_quotas(jobs), "a cap was passed, or a reserved GPU lent"
            self.check_victims([d for d in decisions if isinstance(d, Stop) and d.by])
        return decisions

    @property
    def quotas(self):
        return {a.path: a.quota for a in self.rules.allotments if a.quota}

    def nearest_quotas(self, parent):
        below = [path for path in self.quotas if not parent or path.startswith(f"{parent}/")]
        return [path for path in below if not any(path.startswith(f"{o}/") for o in below)]

    def taken(self, parent, jobs):
        """GPUs that no budget pays for, and idle ones reserved further down."""
        total = gpus_of(under(parent, jobs) if parent else jobs, Claim.GUARANTEED, Claim.SPARE)
        for path in self.nearest_quotas(parent):
            quota, inner = self.quotas[path], self.taken(path, jobs)
            total -= gpus_of(under(path, jobs), Claim.GUARANTEED, Claim.SPARE)
            total += max(inner, quota.gpus) if quota.sharing is Sharing.RESERVE else inner
        return total

    def within_quotas(self, jobs):
        caps = {path: q.cap for path, q in self.quotas.items() if q.cap is not None}
        capacity = sum(node.gpus for node in self.nodes)
        return self.taken("", jobs) + gpus_of(jobs, Claim.FUNDED) <= capacity and all(
            self.taken(path, jobs) <= cap for path, cap in caps.items()
        )

    def check_promises(self):
        running = [job for job in self.holding() if job.running]
        covered = 0
        for path in self.nearest_quotas(""):
            covered += self.quotas[path].gpus
            assert gpus_of(under(path, running), Claim.GUARANTEED) <= self.quotas[path].gpus
        sliced = [job for job in running if job.start.slice_end > self.now]
        assert gpus_of(sliced, Claim.FUNDED) + covered <= sum(node.gpus for node in self.nodes)
        spent = self.spent_in_period()
        for allotment in self.rules.allotments:
            below = [n for leaf, n in spent.items() if f"{leaf}/".startswith(f"{allotment.path}/")]
            assert sum(below) <= (allotment.limit or NEVER), "a hard limit was passed"

    def check_victims(self, stops):
        """With any one victim left running, the jobs that were placed would not all fit."""
        placed = [_AsJob(run) for run in self.scheduler.cluster.runs]
        for stop in stops:
            victim = self.jobs[stop.job]
            assert stop.by in {job.id for job in placed}, "the job that caused it got nothing"
            if stop.cause is Cause.PRIORITY and victim.claim is Claim.GUARANTEED:
                continue
            used = load([*placed, victim])
            overfull = any(
                used[node.name, index] > size
                for node in self.nodes
                for index, size in enumerate((node.gpus, node.cpus, node.memory))
            )
            assert overfull or not self.within_quotas([*placed, victim]), "a needless victim"


class _AsJob:
    def __init__(self, run):
        job = run.job
        self.id, self.width, self.claim = job.id, job.width, run.claim
        self.start = Start(job.id, run.node_names, run.claim, run.slice_end)
        self.request = type("Request", (), {"account": job.account.path, "shape": job.shape})


@pytest.mark.parametrize("seed", SEEDS)
def test_promises_hold_and_every_feasible_job_ends(seed):
    lab = play(SteadyLab, seed, changes=False)
    pool = EmptyPool(lab.rules, lab.nodes)
    for _ in range(500):
        if not any(pool.best_claim(job.request) for job in lab.jobs.values() if not job.ended):
            return
        lab.wait("12h")
    pytest.fail(f"never ran: {[job.request for job in lab.jobs.values() if not job.ended]}")


@pytest.mark.parametrize("seed", SEEDS)
def test_slices_and_nodes_are_respected_through_drains_and_new_policies(seed):
    lab = play(AuditedLab, seed, changes=True)
    for job in lab.jobs.values():
        if job.waiting:
            assert lab.why(job).obstacle
    assert lab.scheduler.cycle() == []


@pytest.mark.parametrize("seed", SEEDS)
def test_raising_all_of_one_accounts_priorities_changes_nothing(seed):
    bonus = {LEAVES[seed % len(LEAVES)]: 1000}
    assert play(Lab, seed, changes=True, bonus=bonus).log == play(Lab, seed, changes=True).log
