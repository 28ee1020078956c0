"""Builds a Headroom's conditions, each with the cause and the next step."""

import math
from collections.abc import Mapping

from elbowroom.api.headroom import Headroom
from elbowroom.cluster import wording
from elbowroom.headroom.model.recommender import Shortfall
from elbowroom.headroom.model.spare_disk import TOO_FEW_NODES, DiskPlan
from elbowroom.headroom.model.tracker import MAX_DOMAINS, HeadroomTracker, SizingDecision
from elbowroom.kube.meta import Condition, find_condition

INVALID_SPEC = "InvalidSpec"
CANNOT_CREATE = "CannotCreate"
PODS_REFUSED = "PodsRefused"


def is_abnormal(condition: Condition) -> bool:
    return (condition.status == "True") == (condition.type == "Warning")


def refused_condition(headroom: Headroom) -> Condition | None:
    """Return the stored Ready if the API server refused this spec, which no snapshot shows."""
    ready = find_condition(headroom.status.conditions, "Ready")
    current = ready and ready.observed_generation == headroom.metadata.generation
    return ready if ready and current and ready.reason in (CANNOT_CREATE, PODS_REFUSED) else None


def not_ready(reason: str, message: str) -> Condition:
    return Condition.of("Ready", False, reason, message)


def too_many_domains(tracker: HeadroomTracker, decision: SizingDecision) -> Condition | None:
    if len(decision.wanted) <= MAX_DOMAINS:
        return None
    label = tracker.policy.spec.spread_by
    message = f"spec.spreadBy: {label} has more than {MAX_DOMAINS} values: choose a coarser label"
    return not_ready("TooManyDomains", message)


def conditions(
    tracker: HeadroomTracker, decision: SizingDecision, disk: DiskPlan | None
) -> list[Condition]:
    """Return the conditions, with Ready first."""
    wanted = sum(decision.wanted.values())
    keeps = f"keeps {wording.counted(wanted, 'placeholder')}"
    ready = _fault(tracker, decision, disk) or Condition.of("Ready", True, "Holding", keeps)
    found = [ready, *([disk.condition] if disk else [])]
    if wanted < decision.unlimited:
        message = f"the size gives {decision.unlimited:,} placeholders, over the limit {wanted:,}"
        found.append(Condition.of("Warning", True, "AtMaxReplicas", message))
    elif wanted and not any(each.totals.size.nodes for each in tracker.domains.values()):
        message = "no node is selected: placeholders wait until an autoscaler adds one"
        found.append(Condition.of("Warning", True, "NoNodes", message))
    elif decision.shortfalls:
        found.append(_hit_rate_unreachable(decision.shortfalls))
    return found


def _hit_rate_unreachable(shortfalls: Mapping[str, Shortfall]) -> Condition:
    name, worst = min(shortfalls.items(), key=lambda each: each[1])
    message = (
        f"{math.floor(worst.reached * 10) / 10:g}% of the last week's pods{name and f' in {name}'}"
        " waited for no node, which is below hitRate. They came in bursts that earlier days did not"
        f" foretell, of up to {wording.counted(worst.largest_need, 'placeholder')}: cover those"
        " with spec.schedules or minReplicas, or lower hitRate"
    )
    return Condition.of("Warning", True, "HitRateUnreachable", message)


def _fault(
    tracker: HeadroomTracker, decision: SizingDecision, disk: DiskPlan | None
) -> Condition | None:
    spec = tracker.policy.spec
    if not decision.wanted:
        return not_ready("NoDomains", f"spec.spreadBy: no selected node has {spec.spread_by}")
    domains = {name: tracker.domains[name] for name in decision.wanted}

    def where(names: list[str]) -> str:
        return f" in {wording.listed(names)}" if spec.spread_by else ""

    if names := [name for name, each in domains.items() if each.totals.fits_no_node]:
        requests = ", ".join(f"{name} {x}" for name, x in spec.placeholder.requests.items())
        return not_ready(
            "FitsNoNode",
            f"a placeholder of {requests} fits on no node{where(names)}, even an empty one:"
            " lower spec.placeholder.requests, or check spec.nodeSelector and spec.tolerations",
        )
    if names := [name for name, each in domains.items() if each.runs_away]:
        return not_ready(
            "Runaway",
            f"each new node{where(names)} adds as many placeholders as it can hold, so scale-up"
            " would never end. The count is frozen: lower spec.placeholder.requests, raise"
            " nodesPerReplica or coresPerReplica, or use percentOfRequests",
        )
    if disk and disk.condition.status == "False" and disk.condition.reason != TOO_FEW_NODES:
        return not_ready(disk.condition.reason, disk.condition.message)
    return None
