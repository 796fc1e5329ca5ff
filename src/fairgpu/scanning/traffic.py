"""Models that get no requests, or few."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fairgpu.model.findings import Kind, Platform, Resource
from fairgpu.model.phrases import Phrase, phrase
from fairgpu.model.units import HOUR
from fairgpu.scanning.survey import Brief, Report, Survey
from fairgpu.scanning.traffic_counts import Heard, Hearing
from fairgpu.zombies.inventory import Inventory, Workload
from fairgpu.zombies.traffic.names import ServiceNames, qualified
from fairgpu.zombies.traffic.rules import Count, Served, judge

_LATELY = 2 * HOUR


def examine(survey: Survey, report: Report) -> None:
    brief = survey.brief
    if not (survey.prometheus or brief.sources.traffic.logs):
        return
    inventory = None
    with report.reading("kubernetes", Kind.ORPHAN_MODEL):
        inventory = survey.inventory
    names = ServiceNames(inventory or Inventory())
    hearing = Hearing(brief, names, report)
    if survey.prometheus:
        hearing.counters(survey.prometheus)
    for log in brief.sources.traffic.logs:
        hearing.log(log)
    trouble = hearing.trouble
    if brief.sources.kubernetes and inventory is None:
        trouble = phrase("The cluster could not be read.")
        # They would be filed under other names than on any other day.
        report.traffic_days.clear()
    busy = _busy(survey, names)
    for served in _services(brief, inventory, names, hearing.services, busy):
        report.findings += judge(_doubted(served, trouble), brief.thresholds, brief.now)


def _services(
    brief: Brief,
    inventory: Inventory | None,
    names: ServiceNames,
    services: dict[str, Heard],
    busy: set[str],
) -> Iterator[Served]:
    behind = (
        each for found in (inventory.services if inventory else {}).values() for each in found
    )
    exposed = {each.resource.name for each in behind if each.gpus_each}
    listed = {service for log in brief.sources.traffic.logs for service in log.services}
    for name in sorted(services.keys() | exposed):
        heard = services.get(name, Heard())
        found: Iterable[Served] = ()
        if name in names.workloads:
            found = (_managed(brief, w, heard) for w in names.workloads[name] if _serves(w))
        elif inventory is None:
            found = _unmanaged(name, heard, brief.now - brief.thresholds.low_traffic.window)
        elif name in listed or _pods_since(heard, brief.now):
            # The rest of what a proxy counts is no model, or it would be in the inventory.
            found = _unmanaged(name, heard, brief.now - _LATELY)
        yield from (replace(served, gpus_work=name in busy) for served in found)


def _serves(workload: Workload) -> bool:
    kind = workload.resource.type
    return kind == "Pod" or (workload.service and kind != "Notebook")


def _managed(brief: Brief, workload: Workload, heard: Heard) -> Served:
    cost = brief.tariff.gpus(workload.gpus, workload.gpu_model, workload.node)
    served = Served(
        resource=replace(workload.resource, model=workload.resource.model or _model(heard)),
        counts=heard.counts,
        created_at=workload.created_at,
        replicas=workload.replicas,
        cost=cost if workload.gpus else None,
        stoppable=workload.stoppable,
        scalable=workload.scalable,
    )
    if 0 < len(_pods_since(heard, brief.now - _LATELY)) < workload.replicas:
        return _doubted(served, phrase("Some of its replicas have no request counters."))
    return served


def _unmanaged(name: str, heard: Heard, since: int) -> Iterator[Served]:
    """Each pod that runs is judged by the requests of all, those that have ended included."""
    if heard.last_seen < since:
        return
    namespace = name.partition("/")[0] if "/" in name else None
    service = Resource(
        platform=Platform.UNMANAGED,
        type="service",
        name=name,
        namespace=namespace,
        model=_model(heard),
    )
    if not heard.pods:
        yield Served(resource=service, counts=heard.counts)
    for pod in _pods_since(heard, max(heard.pods.values(), default=0)):
        resource = replace(service, type="pod", name=qualified(namespace or "", pod))
        yield Served(resource=resource, counts=heard.counts)


def _pods_since(heard: Heard, since: int) -> list[str]:
    return sorted(pod for pod, seen in heard.pods.items() if seen >= since)


def _model(heard: Heard) -> str | None:
    return min(heard.models) if len(heard.models) == 1 else None


def _busy(survey: Survey, names: ServiceNames) -> set[str]:
    """The services whose GPUs worked for over an hour of a day. No counter sees a queue's work."""
    start = survey.brief.now - survey.brief.thresholds.orphan_model.window
    worked = {d.holder for d in survey.gpu_days if d.day >= start and d.held - d.idle > HOUR}
    return {names.of_pod(*holder.rpartition("/")[::2]) for holder in worked}


def _doubted(served: Served, trouble: Phrase | None) -> Served:
    if trouble is None:
        return served
    return replace(served, counts=[Count(source="", trouble=trouble), *served.counts])
