"""The use cases of the Batch API, put together."""

from fairgpu.service.batch.environments import Environments, SchedulingPolicies
from fairgpu.service.batch.jobs import ServiceJobs
from fairgpu.service.batch.queues import Queues
from fairgpu.service.batch.revising import Reviser
from fairgpu.service.batch.shares import Shares
from fairgpu.service.context import Context
from fairgpu.service.jobs.desk import Jobs


class Batch:
    def __init__(self, context: Context, jobs: Jobs) -> None:
        reviser = Reviser(context)
        self.catalog, self.finish_deletions = reviser.catalog, reviser.finish_deletions
        self.environments, self.policies = Environments(reviser), SchedulingPolicies(reviser)
        self.queues, self.shares = Queues(reviser), Shares(reviser)
        self.jobs = ServiceJobs(context, jobs, reviser)
