"""One step of scheduling: hear, decide, record, and only then act."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import partial

from fairgpu.backends.protocol import Backend, NodesChanged, Report, Reporter, Stateless
from fairgpu.model.nodes import NodeInfo
from fairgpu.model.units import NEVER, SECOND
from fairgpu.policy.policy import Policy
from fairgpu.policy.rules import PoolRules, rules_for
from fairgpu.policy.transfers import Transfer
from fairgpu.service.engine.announcing import announce
from fairgpu.service.engine.batch import Batch
from fairgpu.service.engine.loading import load_changes, load_workload
from fairgpu.service.engine.orders import Order, launch_of, with_training
from fairgpu.service.engine.workload import Workload
from fairgpu.service.policies import Policies
from fairgpu.service.pools import Site
from fairgpu.store.coordination import NotLeaderError
from fairgpu.store.database import Store, Transaction
from fairgpu.store.records import JobRecord, RunRecord

RECONCILE_EVERY = 30 * SECOND
Task = Callable[[], None]


class Engine:
    """It has no thread and no clock. If a step fails, the next starts over from the database."""

    workload: Workload
    policy: Policy

    def __init__(
        self, store: Store, policies: Policies, site: Site, epoch: int, report: Reporter
    ) -> None:
        self._store, self._policies, self._site, self._report = store, policies, site, report
        self.backends: dict[str, Backend] = {}
        self.drains: dict[str, str | None] = {}
        self._sizes: dict[str, int | None] = {}
        self.transfers: list[Transfer] = []
        """The grants of time that are in force."""
        self._grants_change_at = NEVER
        self._loaded = False
        self._next_reconcile = 0
        self._epoch = epoch

    def step(self, now: int, reports: Iterable[Report], *, changed: bool = True) -> list[Task]:
        """`changed` says that requests may have committed something. Gives the work to do."""
        reports = list(reports)
        shaken = {report.pool for report in reports if isinstance(report, NodesChanged)}
        loaded, self._loaded = self._loaded, False
        nodes = {pool: _visible_nodes(self.backends[pool]) for pool in shaken & {*self.backends}}
        # Budgets are shares of a pool, so they are worked out anew when its size changes.
        loaded = loaded and all(_size(found) == self._sizes[pool] for pool, found in nodes.items())
        loaded = loaded and now < self._grants_change_at
        if loaded:
            self.workload.advance(now)
        if changed or not loaded:
            with self._store.read() as transaction:
                self._catch_up(transaction, now, reload=not loaded)
        for pool in shaken:
            self._update_nodes(pool)
        for report in reports:
            if not isinstance(report, NodesChanged):
                self.workload.hear(report)
        self.workload.decide()
        batch, self.workload.batch = self.workload.batch, Batch()
        self._commit(batch)
        self._loaded = True
        orders = [self._order(job, run) for job, run in batch.orders.values()]
        return orders + self._reconcile(batch) if now >= self._next_reconcile else orders

    def next_wake(self) -> int:
        if not self._loaded:
            return NEVER
        return min(self._next_reconcile, self._grants_change_at, self.workload.next_wake())

    @property
    def sizes(self) -> dict[str, int]:
        """The GPUs that each pool's budgets are worked out for."""
        return {pool: size or 0 for pool, size in self._sizes.items()}

    def stated_rules(self, pool: str) -> PoolRules:
        """As the policy has them, without grants."""
        return rules_for(self.policy, pool, self.sizes.get(pool, 0), strict=False)

    def backend_for(self, pool: str) -> Backend:
        """Logs outlive their pool, and any backend of this machine can read them."""
        backends = self.backends
        ours = (each for name, each in backends.items() if name not in self.policy.sagemaker_pools)
        return backends.get(pool) or next(ours, None) or next(iter(backends.values()))

    def close(self) -> None:
        for backend in self.backends.values():
            backend.close()

    def _catch_up(self, transaction: Transaction, now: int, *, reload: bool) -> None:
        changes = transaction.changes.pending()
        if reload or None in changes.values():
            self._reload(transaction, now)
        elif changes:
            load_changes(transaction, self.workload, {job for job in changes.values() if job})
        self.workload.batch.seen_changes = list(changes)

    def _reload(self, transaction: Transaction, now: int) -> None:
        policy = self._policies.current(transaction)
        if not self.backends or policy.pools != self.policy.pools:
            self.close()
            self.backends = {p: self._site.open(policy, p, self._report) for p in policy.pools}
            self._resume(transaction, policy)
        self.policy, self.drains = policy, transaction.drains.all()
        nodes = {pool: _visible_nodes(backend) for pool, backend in self.backends.items()}
        self._sizes = {pool: _size(found) for pool, found in nodes.items()}
        granted = transaction.grants.transfers(now)
        self.transfers = [each for each in granted if each.starts_at <= now]
        edges = (each.starts_at if each.starts_at > now else each.ends_at for each in granted)
        self._grants_change_at = min(edges, default=NEVER)
        self.workload = load_workload(transaction, policy, nodes, now)
        self._next_reconcile = now

    def _resume(self, transaction: Transaction, policy: Policy) -> None:
        for pool, backend in self.backends.items():
            if isinstance(backend, Stateless):
                runs = transaction.runs.open()
                jobs = [job for job in transaction.jobs.with_tasks(runs) if job.pool == pool]
                backend.resume(
                    with_training(launch_of(job, runs[job.id], policy), job, policy, transaction)
                    for job in jobs
                )

    def _update_nodes(self, pool: str) -> None:
        if pool in self.backends and pool not in self.workload.paused:
            self.workload.schedulers[pool].set_nodes(self.backends[pool].nodes(), self.drains)

    def _commit(self, batch: Batch) -> None:
        if batch.is_empty:
            return
        with self._store.write() as transaction:
            if transaction.leadership.epoch() != self._epoch:
                raise NotLeaderError("another server has taken over this database")
            batch.write(transaction)
        announce(batch)

    def _order(self, job: JobRecord, run: RunRecord) -> Task:
        now = self.workload.now
        grace = max(0, self.policy.scheduling.grace - (now - (run.stopped_at or now)))
        order = Order(self.backends[job.pool], copy(job), copy(run), self.policy, grace)
        return partial(order.carry_out, self._store, self._report)

    def _reconcile(self, just_done: Batch) -> list[Task]:
        """Repeat every order, in case one was lost, and stop what runs without a record."""
        self._next_reconcile = self.workload.now + RECONCILE_EVERY
        jobs, runs = self.workload.jobs, self.workload.runs.values()
        orders = [self._order(jobs[r.job], r) for r in runs if r.id not in just_done.orders]
        return orders + [partial(self._stop_strays, backend) for backend in self.backends.values()]

    def _stop_strays(self, backend: Backend) -> None:
        """A run is on record before it starts, so the records are read after the backend."""
        live = backend.live_runs()
        with self._store.read() as transaction:
            recorded = {run.id for run in transaction.runs.open().values()}
        for run in live - recorded:
            backend.stop(run, self.policy.scheduling.grace, warn=True)


def _visible_nodes(backend: Backend) -> list[NodeInfo] | None:
    return None if backend.outage else backend.nodes()


def _size(nodes: list[NodeInfo] | None) -> int | None:
    return None if nodes is None else sum(node.gpus for node in nodes)
