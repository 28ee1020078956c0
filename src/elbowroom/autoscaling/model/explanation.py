"""Explains why a pod fits nowhere, for `why`, `plan`, `status` and the operator's Events alike."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from msgspec import structs

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.autoscaling.model.causes import rules, selectors, shortages, volumes
from elbowroom.autoscaling.model.causes.answer import Answer, Explanation
from elbowroom.autoscaling.model.causes.nearest import (
    STAGE_BY_RANK,
    Nearest,
    NodeFailures,
    Stage,
    nearest,
    sole_node,
    stage_of,
)
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster import wording
from elbowroom.cluster.walls import Blocker, FailureRank
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.scheduling.failures import Code
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model.volume_binding import claims_of

AnyAnswer = TypeVar("AnyAnswer", bound=Answer)

ASK_WHY = "Run `elbowroom why` on the pod."
_ASK_GROUP = "See what stops the group: elbowroom why nodegroup/{}"
_ADD_ADDRESSES = "Add addresses: `elbowroom why` on the pod says how."

# Each kind of pod costs a pass over the nodes, and the operator explains pods too.
_MOST_NODE_CHECKS, _FEWEST_KINDS = 100_000, 10
_MAX_REASON = 500
_CLAIM_NAME = re.compile(r"(?<=claim )[-.a-z0-9]*[a-z0-9]")
_NO_NODES = Explanation("nodes", "NoNodes", "there is no node", "Add a node.")
_BY_ORDER = Explanation(
    "placement",
    "DependsOnOrder",
    "the pod fits only after other pending pods are placed, by its affinity or its spread",
)


def explain(
    simulator: ScaleUpSimulator, pending: PendingPod, groups: Sequence[NodeGroup] | None = None
) -> Explanation:
    """Explain a pod that the simulator could not place. `groups` defaults to those that grow."""
    found, stage = on_nodes(simulator, pending, simulator.scheduler.node_infos.values())
    return _with_groups(simulator, pending, groups, found, stage)


def _with_groups(
    simulator: ScaleUpSimulator,
    pending: PendingPod,
    groups: Sequence[NodeGroup] | None,
    found: Explanation,
    stage: Stage | None,
) -> Explanation:
    """Add to what stops the existing nodes why no group adds one."""
    groups = simulator.growing if groups is None else groups
    # Another node would wait for a podCIDR too.
    if pending.cause or stage is Stage.POD_CIDR:
        return found
    refusals = {group.name: simulator.pod_blocker(group, pending) for group in groups}
    able = (group for group in groups if not refusals[group.name])
    if blocked := list(filter(simulator.group_blocker, able)):
        return _behind_limit(simulator, found, blocked)
    for group in groups:
        if backoff := simulator.history.blocker(group.name, pending.pod):
            fix = f"Find why kube-scheduler keeps the pod off the nodes of NodeGroup {group.name}."
            reason = would_not_help(group.name, backoff)
            return Explanation(backoff.wall, "NodeDidNotHelp", reason, fix)
    ranked = [(blocker, name) for name, blocker in refusals.items() if blocker]
    if not ranked:
        return found
    blocker, name = max(ranked, key=lambda pair: pair[0].rank)
    # A group whose labels are not all known yet does not excuse a typing error.
    is_mistyped = stage is Stage.SELECTION and found.changes
    if is_mistyped or (stage and blocker.rank is FailureRank.UNWANTED):
        return found
    reason = _joined(found.reason, would_not_help(name, blocker))
    tied = pending.volume_affinities and blocker.rank is FailureRank.UNFIT
    if stage and (tied or not _is_nearer(blocker, found, stage)):
        return replace(found, reason=reason)
    if blocker.rank is FailureRank.WAITING and simulator.scheduler.addresses:
        able_but = tuple(x for x in groups if x.name == name)
        return Explanation(
            "addresses", "OutOfAddresses", reason, _ADD_ADDRESSES, blocked_groups=able_but
        )
    fix = f"Change the pod or NodeGroup {name}, so that its new nodes can take the pod."
    if any(x.name == name and blocker.reason == traits_of(x).why_size_unknown for x in groups):
        fix = _ASK_GROUP.format(name)
    return Explanation(blocker.wall, "NewNodeWouldNotHelp", reason, fix)


def explain_each(
    simulator: ScaleUpSimulator,
    pending_pods: Iterable[PendingPod],
    groups: Sequence[NodeGroup] | None = None,
) -> dict[PendingPod, Explanation]:
    """Explain the pods, once for each equivalence key. The rarest of very many get no figures."""
    pending_pods = list(pending_pods)
    thorough = within_budget(simulator, pending_pods)
    samples: dict[bytes, PendingPod] = {}
    found: dict[PendingPod, Explanation] = {}
    for pending in pending_pods:
        sample = samples.setdefault(pending.equivalence_key, pending)
        how = explain if pending.equivalence_key in thorough else _explain_briefly
        why = found[sample] if sample in found else how(simulator, pending, groups)
        found[pending] = with_claims_of(pending, why, sample)
    return found


def within_budget(simulator: ScaleUpSimulator, pending_pods: Sequence[PendingPod]) -> set[bytes]:
    """Return the equivalence keys that cost no pass over the nodes, and the commonest others."""
    scheduler, samples = simulator.scheduler, {x.equivalence_key: x for x in pending_pods}
    cheap = {key for key, x in samples.items() if x.cause or sole_node(scheduler, x)}
    counts = Counter(x.equivalence_key for x in pending_pods if x.equivalence_key not in cheap)
    most = max(_FEWEST_KINDS, _MOST_NODE_CHECKS // max(len(scheduler.node_infos), 1))
    return cheap | {key for key, _ in counts.most_common(most)}


def _explain_briefly(
    simulator: ScaleUpSimulator, pending: PendingPod, groups: Sequence[NodeGroup] | None
) -> Explanation:
    if (pair := simulator.scheduler.nearest_failure(pending)) is None:
        return _with_groups(simulator, pending, groups, _BY_ORDER, None)
    node, failure = pair
    reason = f"no node takes the pod; for example, {node.name} {failure.reason}"
    found = Explanation(failure.wall, failure.code.name, reason, ASK_WHY)
    return _with_groups(simulator, pending, groups, found, stage_of(failure))


def with_claims_of(pending: PendingPod, found: AnyAnswer, sample: PendingPod) -> AnyAnswer:
    """Reword the answer for `sample`, an equivalent pod whose claims may have other names."""
    pairs = zip(claims_of(sample), claims_of(pending), strict=True)
    names = {old.claim.name: new.claim.name for old, new in pairs}
    if all(old == new for old, new in names.items()):
        return found
    reason, fix = (
        _CLAIM_NAME.sub(lambda name: names.get(name[0], name[0]), text)
        for text in (found.reason, found.fix)
    )
    changes = tuple(
        structs.replace(x, name=names.get(x.name, x.name)) if x.kind == CLAIMS.kind else x
        for x in found.changes
    )
    return replace(found, reason=reason, fix=fix, changes=changes)


def on_nodes(
    simulator: ScaleUpSimulator, pending: PendingPod, nodes: Iterable[NodeInfo]
) -> tuple[Explanation, Stage | None]:
    """Explain why none of these nodes takes the pod, and return how far the nearest gets."""
    scheduler = simulator.scheduler
    if pending.cause:
        claims, classes = simulator.claim_names, simulator.class_names
        return volumes.unusable_claim(pending.cause, claims, classes), None
    node, pinned = sole_node(scheduler, pending) or (None, "")
    failures = {each: scheduler.failures(pending, each) for each in ([node] if node else nodes)}
    if not (failures and all(failures.values())):
        return (_BY_ORDER if failures else _NO_NODES), None
    near = nearest(failures)
    found = _at_stage(simulator, pending, near, pinned)
    # It may quote a field of the pod, of any length.
    found = replace(found, reason=wording.shortened(found.reason, _MAX_REASON))
    if near.stage > Stage.STATE and (idle := _only_cordoned(failures)):
        verb = "has room but is" if len(idle) == 1 else "have room but are"
        found = replace(found, reason=f"{found.reason}; {wording.listed(idle, 3)} {verb} cordoned")
    return found, near.stage


def group_reason(simulator: ScaleUpSimulator, group: NodeGroup, pending: PendingPod) -> str | None:
    """Say why the group adds no node for the pod. None if it can add one."""
    if group.terminating:
        return "it is being deleted"
    if pending.cause:
        return f"no new node would help: {pending.problem}"
    if blocker := simulator.pod_blocker(group, pending):
        return f"a new node would not help: it {blocker.reason}"
    if limit := simulator.group_blocker(group):
        return f"a new node would take the pod, but {limit.reason}"
    return None if group.spec.scaling else "a new node would take the pod, but it has no scaling"


def would_not_help(group: str, blocker: Blocker) -> str:
    return f"a new node of NodeGroup {group} would not help: it {blocker.reason}"


def _at_stage(
    simulator: ScaleUpSimulator, pending: PendingPod, near: Nearest, pinned: str
) -> Explanation:
    if near.stage is Stage.VOLUME:
        nodes = [each.node for each in simulator.scheduler.node_infos.values()]
        return volumes.unreachable(claims_of(pending), nodes)
    if near.stage is Stage.CAPACITY:
        return shortages.explain(pending, near, simulator.scheduler.volumes.capacity, pinned)
    if near.stage is Stage.SELECTION and not pinned and len(near.nodes) >= _real(near.cluster):
        templates = (each.node for each in simulator.limits.templates.values())
        return selectors.explain(pending.pod, [each.node for each in near.cluster], templates)
    return rules.explain(pending.pod, near, pinned)


def _real(cluster: NodeFailures) -> int:
    return sum(not each.added_by for each in cluster)


def _only_cordoned(cluster: NodeFailures) -> list[str]:
    return [
        node.name
        for node, failures in cluster.items()
        if all(each.code is Code.Unschedulable for each in failures)
    ]


def _is_nearer(blocker: Blocker, found: Explanation, stage: Stage) -> bool:
    """Whether what stops a group's new node is the cause, rather than what stops the others."""
    if stage in (Stage.STATE, Stage.CLAIM):
        # An existing node is easier to put right than a group.
        return False
    reaches = STAGE_BY_RANK[blocker.rank]
    return reaches > stage or (reaches is stage is Stage.CAPACITY and blocker.wall != found.wall)


def _behind_limit(
    simulator: ScaleUpSimulator, found: Explanation, blocked: list[NodeGroup]
) -> Explanation:
    """Explain a pod that a new node would take. The group that is easiest to free is the wall."""
    limits = simulator.limits
    blocked.sort(key=lambda x: (bool(x.status.setback), limits.addresses_for(x).count == 0))
    group, limit = blocked[0], simulator.group_blocker(blocked[0])
    assert limit
    if limit.wall == "addresses":
        code, fix = "OutOfAddresses", _ADD_ADDRESSES
    elif group.status.setback or limits.by_maximum(group).count != 0:
        code, fix = "VMsFail", _ASK_GROUP.format(group.name)
    else:
        code, fix = "AtMaximum", f"Raise spec.scaling.max of NodeGroup {group.name}."
    reason = (
        limit.reason if found in (_NO_NODES, _BY_ORDER) else _joined(found.reason, limit.reason)
    )
    return Explanation(limit.wall, code, reason, fix, blocked_groups=tuple(blocked))


def _joined(first: str, second: str) -> str:
    return f"{first} Also, {second}" if first.endswith("?") else f"{first}; {second}"
