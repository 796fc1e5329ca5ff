"""Whether a job could ever run, asked of its pool as if that were empty."""

from fairgpu.model.errors import ConflictError, UnavailableError
from fairgpu.model.jobs import Claim
from fairgpu.policy.policy import Policy
from fairgpu.scheduling.feasibility import EmptyPool
from fairgpu.service.engine.loop import EngineAccess
from fairgpu.service.engine.workload import request_for
from fairgpu.service.pools import empty_pool, no_nodes
from fairgpu.service.why.explaining import why_never
from fairgpu.store.records import JobRecord


class Feasibility:
    def __init__(self, loop: EngineAccess) -> None:
        self._loop = loop
        self._pools: dict[str, tuple[Policy, object, EmptyPool]] = {}

    def best_claim(self, job: JobRecord, policy: Policy) -> Claim | None:
        return self._empty_pool(job.pool, policy).best_claim(request_for(job))

    def why_never(self, job: JobRecord, policy: Policy) -> str:
        return why_never(job, policy, self._empty_pool(job.pool, policy))

    def _empty_pool(self, pool: str, policy: Policy) -> EmptyPool:
        engine = self._loop.engine
        if (backend := engine.backends.get(pool)) is None:
            raise ConflictError(f"pool {pool} is still being set up; try again in a moment")
        nodes, cached = backend.nodes(), self._pools.get(pool)
        if not nodes and backend.outage:
            raise UnavailableError(f"pool {pool} takes no job yet: {backend.outage}")
        if not nodes:
            raise ConflictError(no_nodes(pool))
        made_of = nodes, engine.transfers
        if cached is None or cached[0] is not policy or cached[1] != made_of:
            cached = self._pools[pool] = policy, made_of, empty_pool(policy, pool, *made_of)
        return cached[2]
