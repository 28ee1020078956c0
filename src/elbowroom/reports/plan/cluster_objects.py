"""Plans and applies a release's PodRanges, ClusterCIDRs and other objects of Elbowroom's kinds."""

from collections.abc import Iterator
from typing import Any

from elbowroom.api.clustercidr import ALL_CLUSTER_CIDRS
from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.headroom import ALL_HEADROOMS, Headroom
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.api.scaler import ALL_SCALERS, ProportionalScaler
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.headroom.model import proportional, validation
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model import template
from elbowroom.reports import sources
from elbowroom.reports.doctor import range_steps
from elbowroom.reports.plan import applying, caveats, node_groups, plan_report, pools, replicas
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.reports.plan.release import Release
from elbowroom.reports.plan.replicas import Replicas
from elbowroom.reports.status import headrooms


def plan(snapshot: Snapshot, release: Release, pods: list[Replicas]) -> Iterator[PlanReport]:
    """Plan each kind after those that it depends on. Headrooms and scalers change `pods`."""
    for query in (ALL_POD_RANGES, ALL_CLUSTER_CIDRS):
        for item in _decoded(release, query):
            report = range_steps.plan_range(snapshot, item)
            applying.store(snapshot, query, [item])
            yield plan_report.about(report, query.resource.kind, "", item.name)
    if groups := _decoded(release, ALL_NODE_GROUPS):
        yield from node_groups.plan(snapshot, groups)
    for pool in _decoded(release, ALL_DISK_POOLS):
        applying.store(snapshot, ALL_DISK_POOLS, [pool])
        yield plan_report.about(pools.disk_pool(snapshot, pool), "DiskPool", "", pool.name)
    for scaler in _decoded(release, ALL_SCALERS):
        yield from _scale(snapshot, scaler, pods)
    for headroom in _decoded(release, ALL_HEADROOMS):
        yield from _placeholders(snapshot, headroom, pods)


def _decoded(release: Release, query: Query[Any]) -> list[Any]:
    items = []
    for manifest in release.by_query.get(query, ()):
        items.append(item := sources.decode(manifest, query))
        if isinstance(item, NodeGroup):
            for problem in (*template.schema_errors(item), *template.spec_problems(item)):
                raise manifest.error(problem)
    return items


def _placeholders(
    snapshot: Snapshot, headroom: Headroom, pods: list[Replicas]
) -> Iterator[PlanReport]:
    """Add the Headroom's placeholders to `pods`. Yield a plan only if their number is unknown."""
    if problem := validation.headroom_problem(headroom.spec):
        raise BadInput(f"Headroom {headroom.name}: {problem}")
    applying.store(snapshot, ALL_HEADROOMS, [headroom])
    snapshot.unknown.pop(ALL_HEADROOMS, None)
    reports = headrooms.report(snapshot, NodeUsageIndex.of(snapshot)) or []
    [report] = (each for each in reports if each.name == headroom.name)
    if report.wanted is None:
        unknown = caveats.cannot_tell(f"Headroom {headroom.name}", 0, report.message)
        yield plan_report.about(unknown, "Headroom", "", headroom.name)
        return
    sizes = {each.name: each.wanted for each in report.domains} or {"": report.wanted}
    for domain, wanted in sizes.items():
        pods.append(each := replicas.of_headroom(headroom, domain, wanted))
        labels = each.pod.metadata.labels.items()
        each.existing = [x for x in snapshot[ALL_PODS] if labels <= x.metadata.labels.items()]


def _scale(
    snapshot: Snapshot, scaler: ProportionalScaler, pods: list[Replicas]
) -> Iterator[PlanReport]:
    """Set the replicas of the scaler's target. Yield a plan only if the file lacks the target."""
    if problem := validation.scaler_problem(scaler.spec):
        raise BadInput(f"ProportionalScaler {scaler.name}: {problem}")
    selector, target = scaler.spec.node_selector, scaler.spec.target
    size = proportional.ClusterSize()
    for node in snapshot[ALL_NODES]:
        if selector is None or selector.matches(node.metadata.labels):
            size.add(node)
    wanted = proportional.replicas(scaler.spec.size, size)
    targets = [each for each in pods if (each.kind, each.name) == (target.kind, target.name)]
    for each in targets:
        each.wanted = wanted
    if not targets:
        what = f"{wording.counted(wanted, 'replica')} of {target.kind} {target.name}"
        why = snapshot.unknown.get(ALL_NODES) or f"the file lacks that {target.kind}"
        unknown = caveats.cannot_tell(what, wanted, why)
        yield plan_report.about(unknown, "ProportionalScaler", "", scaler.name)
