"""Reading what runs in a cluster, with one listing for each kind."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from fairgpu.connectors.kubernetes.access import listed, reaching
from fairgpu.connectors.kubernetes.families import families_of
from fairgpu.connectors.kubernetes.kinds import AUTOSCALERS, OWNERS, SYSTEM_NAMESPACES, scaled_by
from fairgpu.connectors.kubernetes.references import references_of
from fairgpu.connectors.kubernetes.templates import gpus_in
from fairgpu.connectors.kubernetes.workloads import Description, instant_in
from fairgpu.platforms.kubernetes.kinds import SERVICES
from fairgpu.platforms.kubernetes.objects import Json, dig, name_of, namespace_of
from fairgpu.settings.kubernetes import KubernetesSource
from fairgpu.zombies.inventory import Inventory, JobsByObject, Pod, Workload

_Labelled = dict[str, list[tuple[dict[str, str], Workload]]]
"""By namespace, the labels that a workload's pods have or would have."""


def read_inventory(
    source: KubernetesSource, jobs: JobsByObject, system_namespaces: Collection[str] = ()
) -> Inventory:
    with reaching(source.kubeconfig) as api:
        objects = [obj for owner in OWNERS.values() for obj in listed(api, owner.resource)]
        services, autoscalers = listed(api, SERVICES), listed(api, AUTOSCALERS)
    autoscaled = set(map(scaled_by, autoscalers))
    workloads, schedules = [], []
    pods: dict[tuple[str, str], Pod] = {}
    references: set[str] = set()
    labelled: _Labelled = defaultdict(list)
    for described in (Description(family, jobs) for family in families_of(objects)):
        if not described.is_live:
            continue
        namespace, top = described.namespace, described.family.top
        references |= references_of(described)
        workload = described.workload(
            system=namespace in SYSTEM_NAMESPACES or namespace in system_namespaces,
            autoscaled=(namespace, top["kind"], name_of(top)) in autoscaled,
        )
        if schedule := described.schedule(workload):
            schedules.append(schedule)
        if described.matters:
            workloads.append(workload)
            for pod in described.pods:
                pods[namespace, name_of(pod)] = _pod(pod, workload, described.job_of(pod))
            labelled[namespace] += [(each, workload) for each in described.pod_labels]
    return Inventory(workloads, pods, _behind(services, labelled), frozenset(references), schedules)


def _pod(pod: Json, workload: Workload, job: int | None) -> Pod:
    return Pod(
        namespace=namespace_of(pod),
        name=name_of(pod),
        workload=workload,
        node=dig(pod, "spec", "nodeName"),
        gpus=gpus_in(pod["spec"]),
        started_at=instant_in(dig(pod, "status", "startTime")),
        job=job,
    )


def _behind(services: Iterable[Json], labelled: _Labelled) -> dict[tuple[str, str], list[Workload]]:
    found = {}
    for service in services:
        namespace, selector = namespace_of(service), dig(service, "spec", "selector")
        selected = {
            workload.resource.key: workload
            for labels, workload in labelled.get(namespace, ())
            if selector and selector.items() <= labels.items()
        }
        if selected:
            found[namespace, name_of(service)] = list(selected.values())
    return found
