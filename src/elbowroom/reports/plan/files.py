"""`plan -f`: plans a file's workloads or Elbowroom objects, with its other objects applied."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import ALL_DISK_POOLS, DiskPool
from elbowroom.api.headroom import ALL_HEADROOMS, Headroom
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.podrange import ALL_POD_RANGES, PodRange
from elbowroom.api.scaler import ALL_SCALERS, ProportionalScaler
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.headroom.model import proportional, validation
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.kube.errors import BadInput
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model import template
from elbowroom.reports import sources
from elbowroom.reports.doctor import range_steps
from elbowroom.reports.plan import adding, applying, caveats, pools, replicas, workloads
from elbowroom.reports.plan.plan_report import PlanReport, merge
from elbowroom.reports.plan.replicas import WORKLOAD_KINDS, Replicas
from elbowroom.reports.status import headrooms

_OUR_KINDS: dict[str, Query[Any]] = {
    each.resource.kind: each
    for each in (ALL_POD_RANGES, ALL_DISK_POOLS, ALL_NODE_GROUPS, ALL_HEADROOMS, ALL_SCALERS)
}


def check(manifests: Sequence[Manifest], count: int | None) -> None:
    """Raise BadInput for a file that cannot be planned, before the cluster is read."""
    found = list(filter(_is_workload, manifests))
    if not found and not any(map(_our_query, manifests)):
        held = {f"{each.kind} in {each.api_version}" for each in manifests}
        kinds = wording.listed(sorted(held)) or "nothing"
        raise BadInput(
            f"it holds {kinds}, and plan takes a Deployment, StatefulSet or ReplicaSet in apps/v1,"
            f" a Job or CronJob in batch/v1, a Pod, or a {', '.join(_OUR_KINDS)} in {GROUP}"
        )
    if count is not None and len(found) != 1:
        raise BadInput(f"--replicas needs one workload, and it holds {len(found)}")


def plan_file(
    snapshot: Snapshot, manifests: Sequence[Manifest], namespace: str, count: int | None
) -> PlanReport:
    """Plan the manifests. This changes the snapshot, as applying them would change the cluster."""
    plans, pods, scalers = list[PlanReport](), list[Replicas](), list[ProportionalScaler]()
    subjects = list(filter(_is_workload, manifests))
    for query, run in itertools.groupby(itertools.filterfalse(_is_workload, manifests), _our_query):
        if query is None:
            applying.apply(snapshot, run, namespace)
            continue
        for item in (_decode_ours(manifest, query) for manifest in run):
            if isinstance(item, ProportionalScaler):
                scalers.append(item)
            elif subjects:
                applying.store(snapshot, query, [item])
            else:
                plans += _plan_ours(snapshot, query, item, pods)
    for manifest in subjects:
        pods.append(replicas.of_workload(manifest, manifest.namespace or namespace, snapshot))
    plans += [plan for scaler in scalers for plan in _scale(snapshot, scaler, pods)]
    if count is not None:
        pods[0].wanted = count
    plan = merge([*(workloads.plan_each(snapshot, pods) if pods else ()), *plans])
    daemons = (each for each in manifests if each.kind == "DaemonSet")
    plan.not_modelled += [f"the pods of {each} on the existing nodes" for each in daemons]
    return plan


def _is_workload(manifest: Manifest) -> bool:
    return (manifest.group, manifest.kind) in WORKLOAD_KINDS


def _our_query(manifest: Manifest) -> Query[Any] | None:
    return _OUR_KINDS.get(manifest.kind) if manifest.group == GROUP else None


def _decode_ours(manifest: Manifest, query: Query[Any]) -> Any:
    item = sources.decode(manifest, query)
    if isinstance(item, NodeGroup):
        for problem in (*template.schema_errors(item), *template.spec_problems(item)):
            raise BadInput(f"{manifest}: {problem}")
    return item


def _plan_ours(
    snapshot: Snapshot, query: Query[Any], item: Any, pods: list[Replicas]
) -> list[PlanReport]:
    """Plan and apply one object. A PodRange or NodeGroup is compared with the one it replaces."""
    plans = []
    if isinstance(item, PodRange):
        plans = [range_steps.plan_range(snapshot, item)]
    elif isinstance(item, NodeGroup):
        plans = [adding.node_group(snapshot, item)]
    applying.store(snapshot, query, [item])
    if isinstance(item, DiskPool):
        plans = [pools.disk_pool(snapshot, item)]
    elif isinstance(item, Headroom):
        plans = _placeholders(snapshot, item, pods)
    return plans


def _placeholders(snapshot: Snapshot, headroom: Headroom, pods: list[Replicas]) -> list[PlanReport]:
    """Add the Headroom's placeholders to `pods`. Return a plan only if their number is unknown."""
    if problem := validation.headroom_problem(headroom.spec):
        raise BadInput(f"Headroom {headroom.name}: {problem}")
    snapshot.unknown.pop(ALL_HEADROOMS, None)
    reports = headrooms.report(snapshot, NodeUsageIndex.of(snapshot)) or []
    [report] = (each for each in reports if each.name == headroom.name)
    if report.wanted is None:
        return [caveats.cannot_tell(f"Headroom {headroom.name}", 0, report.message, snapshot)]
    sizes = {each.name: each.wanted for each in report.domains} or {"": report.wanted}
    pods += [replicas.of_headroom(headroom, domain, wanted) for domain, wanted in sizes.items()]
    return []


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
        yield caveats.cannot_tell(what, wanted, why, snapshot)
