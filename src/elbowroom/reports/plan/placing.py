"""Places all pods and PVCs of a release in one simulation, and gives each object its row."""

from collections.abc import Iterator, Sequence

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_CLAIMS, PersistentVolumeClaim
from elbowroom.reports.plan import (
    caveats,
    plan_report,
    workloads,
)
from elbowroom.reports.plan.claims import ClaimPlan
from elbowroom.reports.plan.daemons import DaemonSetPlan
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport
from elbowroom.reports.plan.replicas import Replicas
from elbowroom.reports.plan.simulation import Simulation

Claims = Sequence[tuple[PersistentVolumeClaim, PersistentVolumeClaim | None]]


def place(
    simulation: Simulation,
    pods: list[Replicas],
    claims: Claims,
    plans: list[PlanReport],
    *,
    peak: bool,
) -> PlanReport:
    """Place DaemonSets, then the pods that wait already, then the workloads, then lone PVCs."""
    claim_plans = [ClaimPlan(simulation, claim, old) for claim, old in claims]
    # What takes all the room that it can get goes last, so that the others' rows stay true.
    scaled = sorted(
        (each for each in pods if each.kind != "DaemonSet"),
        key=lambda each: (each.kind == "Headroom", each.at_maximum),
    )
    blockers = [workloads.surge_blocker(simulation, each) for each in scaled]
    kept = [simulation.keep_running(each) for each in scaled]
    daemons = [DaemonSetPlan(simulation, each) for each in pods if each.kind == "DaemonSet"]
    for daemon in daemons:
        daemon.place()
    served = simulation.place_waiting()
    placed: list[tuple[Replicas, PlanReport]] = []
    for each, running, blocker in zip(scaled, kept, blockers, strict=True):
        report = workloads.plan(simulation, each, running, alone=len(pods) == 1)
        if blocker:
            workloads.add_surge_blocker(report, each, blocker)
        placed.append((each, report))
        for daemon in daemons:
            daemon.place()
    lone = list(_claim_reports(claim_plans, simulation, pods))
    for daemon in daemons:
        daemon.place()
    placed += [(each.replicas, each.report(peak=peak)) for each in daemons]
    for each, report in placed:
        if len(pods) > 1:
            report.not_modelled = [_naming(each, text) for text in report.not_modelled]
            for node in report.nodes:
                node.reason = f"{each}: {node.reason}"
    rows = [
        _row(simulation.snapshot, x, each.kind, each.namespace, each.name) for each, x in placed
    ]
    plan = plan_report.merge([*rows, *lone, *plans])
    if any(each.kind != "Headroom" for each in scaled):
        # The totals are of replicas. Other objects add to them only if they are what fails.
        counted = [report for each, report in placed if each.kind != "DaemonSet"]
        if all(each.fits for each in counted):
            counted += (each for each in (*rows, *lone, *plans) if each.fits is False)
        plan.wanted, plan.count = plan_report.totals(counted)
    if any(each.wanted for each in pods):
        plan.nodes = _node_table(simulation, next((x for _, x in placed if x.nodes), None))
    if served:
        plan.notes.append(f"Placed first: {wording.counted(served, 'pending pod')}.")
    return plan


def _claim_reports(
    claim_plans: list[ClaimPlan], simulation: Simulation, pods: list[Replicas]
) -> Iterator[PlanReport]:
    """Yield a row for each PVC, except one that is planned as part of a pod and is accepted."""
    seen, served = (x.pod for x in simulation.pending_pods.values()), simulation.simulator.placed_on
    planned = (pod for pod in seen if pod.is_planned or pod.key in served)
    mounted = {key for pod in planned for key in pod.claim_keys}
    mounted -= {key for each in pods if not each.wanted for key in each.pod.claim_keys}
    for each in claim_plans:
        claim, is_mounted = each.claim, each.claim.key in mounted
        if each.is_new and each.report.fits and not is_mounted:
            each.place_alone()
        if not (pods and is_mounted and each.report.fits) or each.changes_size:
            kind, namespace = ALL_CLAIMS.resource.kind, claim.metadata.namespace
            yield _row(simulation.snapshot, each.report, kind, namespace, claim.name)


def _row(
    snapshot: Snapshot, report: PlanReport, kind: str, namespace: str, name: str
) -> PlanReport:
    """Name the report's object, and withdraw an answer that the unread nodes or pods could undo."""
    if report.fits:
        why = snapshot.why_unlisted(ALL_PODS) if ALL_PODS in snapshot.unknown else None
    else:
        doubts = (snapshot.unknown[x] for x in (ALL_NODES, ALL_PODS) if x in snapshot.unreadable)
        why = next(doubts, None) if report.wall != "quota" else None
    if why:
        unknown = caveats.cannot_tell(
            f"{kind} {namespace}{namespace and '/'}{name}", report.wanted, why
        )
        report.fits, report.count, report.wall, report.fix = None, None, None, None
        report.summary, report.reason, report.steps, report.changes = unknown.summary, why, [], []
    return plan_report.about(report, kind, namespace, name)


def why_impossible(snapshot: Snapshot) -> str | None:
    if no_nodes := snapshot.why_unlisted(ALL_NODES):
        return no_nodes
    # With only some of the pods, a no still holds.
    no_pods = ALL_PODS in snapshot.unknown and not snapshot[ALL_PODS]
    return snapshot.why_unlisted(ALL_PODS) if no_pods else None


def cannot_tell(pods: list[Replicas], claims: Claims, why: str) -> Iterator[PlanReport]:
    for each in pods:
        what = str(each) if each.kind == "DaemonSet" else workloads.describe(each)
        report = caveats.cannot_tell(what, each.wanted, why)
        yield plan_report.about(report, each.kind, each.namespace, each.name)
    for claim, _ in claims:
        kind = ALL_CLAIMS.resource.kind
        report = caveats.cannot_tell(f"{kind} {claim.key}", 1, why)
        yield plan_report.about(report, kind, claim.metadata.namespace, claim.name)


def _naming(replicas: Replicas, text: str) -> str:
    return text if str(replicas) in text else f"{replicas}: {text}"


def _node_table(simulation: Simulation, explained: PlanReport | None) -> list[NodePlacement]:
    """List each node's pods by workload. The reasons are for the first workload that fails."""
    reasons = {each.name: each for each in explained.nodes} if explained else {}
    table = []
    for name, node_info in simulation.scheduler.node_infos.items():
        row = reasons.get(name) or NodePlacement(name, 0)
        row.workloads = dict(simulation.shares.get(name, {}))
        row.count, row.added_by = sum(row.workloads.values()), node_info.added_by
        table.append(row)
    return table
