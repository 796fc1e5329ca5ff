"""The remedy for each platform. A platform's libraries are loaded only when it is acted on."""

from functools import partial

from fairgpu.connectors.errors import SourceError
from fairgpu.connectors.remedy import Remedy, Saved
from fairgpu.model.findings import Action, Kind, Platform, Resource
from fairgpu.service.apart import Runner
from fairgpu.service.context import Context
from fairgpu.service.zombies.job_remedy import Governed, JobRemedy
from fairgpu.zombies.cases import Case


def remedy_for(context: Context, apart: Runner, case: Case) -> Remedy:
    sources, platform = context.settings.sources, case.resource.platform
    why = "it had expired" if case.kind is Kind.EXPIRED else "its GPUs were idle"
    jobs = JobRemedy(context, f"fairgpu, because {why}; see `fairgpu zombies show {case.id}`")
    if platform is Platform.JOB:
        return jobs
    if platform is Platform.KUBERNETES and sources.kubernetes:
        from fairgpu.connectors.kubernetes.remedy import KubernetesRemedy

        return Governed(context, KubernetesRemedy(sources.kubernetes), jobs)
    if platform is Platform.AWS and sources.aws:
        from fairgpu.connectors.aws.remedy import AwsRemedy

        return AwsRemedy(sources.aws)
    if platform is Platform.STORAGE and sources.storage:
        from fairgpu.connectors.storage.remedy import StorageRemedy

        return _Slow(StorageRemedy(sources.storage), apart)
    raise SourceError(f"the server's settings have no source for {platform}; add it")


class _Slow:
    """Moving a prefix can take hours, so it is done where it can be cut short."""

    def __init__(self, remedy: Remedy, apart: Runner) -> None:
        self._remedy, self._apart = remedy, apart
        self.prepare, self.effect = remedy.prepare, remedy.effect

    def carry_out(self, resource: Resource, action: Action, saved: Saved) -> float | None:
        return self._apart(partial(self._remedy.carry_out, resource, action, saved))

    def undo(self, resource: Resource, action: Action, saved: Saved) -> bool:
        return self._apart(partial(self._remedy.undo, resource, action, saved))
