"""Checks Headrooms, ProportionalScalers and cluster-proportional-autoscaler."""

import math
from collections.abc import Iterator

from elbowroom.api.headroom import ALL_HEADROOMS, Headroom, HeadroomStatus
from elbowroom.api.proportional import Ladder, Linear
from elbowroom.api.scaler import ALL_SCALERS
from elbowroom.cluster import components, wording
from elbowroom.headroom.model import spare_disk, status_conditions, validation
from elbowroom.headroom.model.totals import DomainTotals
from elbowroom.headroom.model.tracker import HeadroomTracker
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_STORAGE_CLASSES
from elbowroom.reports.doctor import placeholders
from elbowroom.reports.doctor.check import CheckContext, Results, check, not_ready
from elbowroom.reports.doctor.finding import Finding, error, named, warning

_CANNOT_SHRINK = "headroom-cannot-shrink"
_BY_LOAD = "size it by percentOfRequests or auto, which count only real workloads"
# If placeholders fill more of each node than this, the cluster is over twice as large as its load.
_MAX_SHARE = 0.5


@check("Headrooms", ALL_HEADROOMS, ALL_NODES, ALL_PODS, ALL_STORAGE_CLASSES)
def headrooms(ctx: CheckContext) -> Results:
    for headroom in ctx.snapshot[ALL_HEADROOMS]:
        yield from _headroom(ctx, headroom)


def _headroom(ctx: CheckContext, headroom: Headroom) -> Iterator[Finding]:
    snapshot, name = ctx.snapshot, named("Headroom", headroom)
    try:
        tracker = HeadroomTracker(headroom, HeadroomStatus())
    except BadInput as problem:
        if snapshot.is_preview(headroom):
            raise BadInput(f"Headroom {headroom.name}: {problem}") from None
        yield error("headroom-not-ready", name, str(problem), "correct that field")
        return
    if not snapshot.is_complete(ALL_NODES):
        return
    ctx.usage_index.attach(tracker)
    decision = tracker.decide(snapshot.time.timestamp())
    plan = spare_disk.plan(headroom, tracker, decision, snapshot[ALL_STORAGE_CLASSES])
    known_plan = plan if snapshot.is_complete(ALL_STORAGE_CLASSES) else None
    ready = (
        status_conditions.too_many_domains(tracker, decision)
        or status_conditions.refused_condition(headroom)
        or status_conditions.conditions(tracker, decision, known_plan)[0]
    )
    if ready.status == "False":
        # These messages end with their fix, except those that quote the API server.
        cause, _, fix = ready.message.rpartition(": ")
        if ready.reason == "NoDomains":
            cause, fix = ready.message, "give the nodes that label, or remove spreadBy"
        elif status_conditions.refused_condition(headroom):
            cause, fix = ready.message, "correct what the message names; the operator then goes on"
        ids = {"Runaway": _CANNOT_SHRINK, "FitsNoNode": "placeholder-fits-no-node"}
        yield error(ids.get(ready.reason, "headroom-not-ready"), name, cause, fix)
        return
    size, most = headroom.spec.size, headroom.spec.max_replicas
    for domain in tracker.domains.values():
        totals = domain.totals
        if not totals.slots:
            continue
        if size.linear and most is None and (why := _linear_feedback(size.linear, totals)):
            yield warning(_CANNOT_SHRINK, name, why, f"{_BY_LOAD}; or set maxReplicas")
        if size.ladder and (why := _ladder_feedback(size.ladder, totals, most)):
            yield warning(_CANNOT_SHRINK, name, why, f"{_BY_LOAD}; or lower that step")


def _linear_feedback(linear: Linear, totals: DomainTotals) -> str | None:
    share = totals.replicas_for(linear) / totals.slots
    if linear.max or not _MAX_SHARE < share < 1:
        return None
    return (
        f"each node adds placeholders that fill {share:.0%} of a node, and those nodes count"
        f" too, so the cluster never shrinks below {1 / (1 - share):.1f} times its load"
    )


def _ladder_feedback(ladder: Ladder, totals: DomainTotals, most: int | None) -> str | None:
    fitting = totals.fitting
    for unit, steps, per_node in (
        ("nodes", ladder.nodes_to_replicas, 1.0),
        ("cores", ladder.cores_to_replicas, fitting.millicores / 1000 / fitting.nodes),
    ):
        for threshold, replicas in sorted(steps)[1:]:
            count = replicas if most is None else min(replicas, most)
            nodes = math.ceil(count * fitting.nodes / totals.slots)
            if nodes > 1 and nodes * per_node >= threshold and count > min(steps)[1]:
                return (
                    f"from {threshold} {unit} on it keeps {count} placeholders, which alone need"
                    f" {nodes} nodes, so the cluster never shrinks below that step"
                )
    return None


def _proportional_autoscalers(
    ctx: CheckContext,
) -> Iterator[tuple[components.DeployedComponent, str]]:
    """Yield each with its targets' namespace. An untrusted one counts only for its own."""
    program = components.PROPORTIONAL_AUTOSCALER
    for trusted in (True, False):
        for cpa in components.deployed(ctx.snapshot, program, trusted=trusted):
            own = cpa.workload.metadata.namespace
            namespace = cpa.flags.get("namespace") or own
            if trusted or namespace == own:
                yield cpa, namespace


@check("proportional scalers", ALL_SCALERS, components.COMPONENT_DEPLOYMENTS, ALL_PODS, ALL_NODES)
def scalers(ctx: CheckContext) -> Results:
    by_target: dict[str, list[str]] = {}
    for scaler in sorted(ctx.snapshot[ALL_SCALERS], key=lambda scaler: scaler.key):
        name, target = named("ProportionalScaler", scaler), scaler.spec.target
        key = f"{target.kind}/{scaler.metadata.namespace}/{target.name}"
        by_target.setdefault(key.lower(), []).append(name)
        ready = not_ready(scaler, scaler.status.conditions)
        if why := validation.scaler_problem(scaler.spec) or (ready and ready.message):
            yield error("scaler-not-ready", name, why, "correct its spec, or its target")
    for cpa, namespace in _proportional_autoscalers(ctx):
        for entry in filter(None, cpa.flags.get("target", "").lower().split(",")):
            kind, _, name = entry.partition("/")
            by_target.setdefault(f"{kind}/{namespace}/{name}", []).append(cpa.object)
    for names in by_target.values():
        if len(names) > 1:
            message = f"it and {wording.listed(names[1:])} both set one workload's replicas"
            yield warning("two-scalers", names[0], message, "delete or stop all but one")
    for owner, members in placeholders.by_owner(ctx, ctx.placeholders).items():
        nodes = {pod.spec.node_name for pod in members} & ctx.nodes.keys()
        idle = sorted(x for x in nodes if not ctx.usage_index.load(x).workloads["pods"])
        if idle and owner.lower() in by_target:
            yield warning(
                _CANNOT_SHRINK,
                by_target[owner.lower()][0],
                f"it sizes the placeholders of {owner} by the nodes, and counts those that only"
                f" placeholders fill ({wording.listed(idle, 3)}): the cluster stays large",
                f"replace both with a Headroom (`elbowroom import cpa`), and {_BY_LOAD}",
            )
