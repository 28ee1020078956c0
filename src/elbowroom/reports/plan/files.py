"""`plan -f`: plans a release, with its other objects applied."""

from collections.abc import Sequence

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.reports.plan import (
    adding,
    applying,
    assumptions,
    caveats,
    cluster_objects,
    object_counts,
    placing,
    plan_report,
    services,
    settling,
    sizing,
)
from elbowroom.reports.plan import release as releases
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.reports.plan.release import Release
from elbowroom.reports.plan.simulation import Simulation
from elbowroom.scheduling.quota import Quotas


def plan_file(
    snapshot: Snapshot,
    manifests: Sequence[Manifest],
    namespace: str,
    count: int | None,
    *,
    peak: bool = False,
    more_nodes: tuple[int, str | None] | None = None,
    settle: bool = False,
) -> PlanReport:
    """Plan the manifests. This changes the snapshot, as applying them would change the cluster.

    `more_nodes` are the arguments of `adding.add_nodes`. `settle` also stores the placed pods.
    """
    release, before = releases.of(manifests, namespace), snapshot.copy()
    releases.check(release, count)
    applying.apply(snapshot, (*release.others, *release.autoscalers), namespace)
    quotas = Quotas(snapshot)
    found = sizing.ReleaseWorkloads(snapshot, release, namespace, peak=peak)
    applying.apply(snapshot, (x for x in release.workloads if x.kind == "DaemonSet"), namespace)
    pods = found.replicas
    plans = [
        *cluster_objects.plan(snapshot, release, pods),
        *found.unknown,
        *(caveats.unplanned(x, x.namespace or namespace, does) for x, does in release.unplanned),
        *object_counts.plan(before, snapshot, release.manifests, namespace),
    ]
    if count is not None:
        for each in [x for x in pods if x.kind not in ("DaemonSet", "Headroom")][:1]:
            each.wanted, each.notes = count, []
    for each in pods if peak else ():
        sizing.add_surge(each)
    joining = adding.JoiningNodes()
    if more_nodes:
        plans.append(adding.add_nodes(snapshot, *more_nodes))
        joining = adding.join(snapshot, plans[-1].count, *more_nodes)
    claims = applying.apply_claims(snapshot, release.claims, namespace)
    alone = not (plans or pods or claims)
    plans += services.plan(before, snapshot, release.others, namespace, always=alone)
    if not (pods or claims):
        plan = plan_report.merge(plans)
    elif why := placing.why_impossible(snapshot):
        plan = plan_report.merge([*placing.cannot_tell(pods, claims, why), *plans])
    else:
        simulation = Simulation(snapshot, quotas)
        joining.install(simulation.simulator)
        plan = placing.place(simulation, pods, claims, plans, peak=peak)
        if settle:
            settling.settle(simulation)
    _add_caveats(plan, before, snapshot, release, {each.namespace for each in pods})
    return plan


def _add_caveats(
    plan: PlanReport, before: Snapshot, snapshot: Snapshot, release: Release, namespaces: set[str]
) -> None:
    plan.not_modelled += release.not_modelled
    for namespace in sorted(namespaces):
        plan.not_modelled += assumptions.about_quotas(namespace, snapshot)
    unread = caveats.unread(snapshot)
    plan.unknown = list(dict.fromkeys((*plan.unknown, *unread)))
    plan.notes += release.notes
    is_planned = namespaces and plan.fits is not None and ALL_PODS not in snapshot.unknown
    if is_planned and (why := before.why_unknown(ALL_PODS)):
        plan.notes.append("The file has no pods, so its nodes count as empty.")
        plan.unknown.append(f"{ALL_PODS}: {why}")
