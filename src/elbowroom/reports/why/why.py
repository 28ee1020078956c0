"""Finds the object that `why` is asked about, and reports on it."""

from typing import Any

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.api.volumemove import ALL_VOLUME_MOVES
from elbowroom.autoscaling.model import pending_pods
from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_CLAIMS
from elbowroom.kube.resource import Query
from elbowroom.reports.doctor import range_steps
from elbowroom.reports.plan import caveats, replicas
from elbowroom.reports.why import (
    claims,
    events,
    groups,
    kinds,
    moves,
    nodes,
    pods,
    removal,
    workloads,
)
from elbowroom.reports.why.kinds import Target
from elbowroom.reports.why.why_report import WhyReport
from elbowroom.scheduling import quota

_OTHER_KINDS: tuple[Query[Any], ...] = (ALL_CLAIMS, ALL_NODES, ALL_NODE_GROUPS)
_ALWAYS = tuple(dict.fromkeys((*pending_pods.QUERIES, *range_steps.QUERIES, ALL_VOLUME_MOVES)))
# What a snapshot must hold to answer for every kind.
QUERIES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys((*_ALWAYS, *quota.QUERIES, *removal.QUERIES, *kinds.WORKLOADS))
)


def queries_for(target: Target) -> tuple[Query[Any], ...]:
    wanted = [*_ALWAYS, target.query]
    if target.query in kinds.WORKLOADS:
        wanted += quota.QUERIES
    if target.query == ALL_NODES:
        wanted += removal.QUERIES
    if target.query.resource.kind == "CronJob":
        wanted.append(kinds.JOBS)
    if target.query.resource.namespaced:
        wanted.append(events.query(target.namespace))
    return tuple(dict.fromkeys(wanted))


def why(snapshot: Snapshot, target: Target) -> WhyReport:
    """Report on the target, whose namespace must be set if its kind has one."""
    query, kind = target.query, target.query.resource.kind
    key = f"{target.namespace}/{target.name}" if query.resource.namespaced else target.name
    if not snapshot.live or snapshot.recorded:
        # No snapshot holds Events, so their absence is nothing to report.
        snapshot.unknown.pop(events.query(target.namespace), None)
    # A manifest in a file may name no namespace.
    named = (each for each in snapshot[query] if each.key in (key, target.name))
    item = max(named, key=lambda each: each.key == key, default=None)
    if item is None:
        found = _launching(snapshot, target)
        if found is None:
            raise BadInput(_not_found(snapshot, target, key))
    elif query == ALL_PODS:
        found = pods.report(snapshot, item)
    elif query == ALL_CLAIMS:
        found = claims.report(snapshot, item)
    elif query == ALL_NODES:
        found = nodes.report(snapshot, item)
        found.notes += groups.held_notes(snapshot, item.name)
        found.notes += removal.notes(snapshot, item.name)
    elif query == ALL_NODE_GROUPS:
        found = groups.report(snapshot, item)
    elif query == ALL_VOLUME_MOVES:
        found = moves.report(item)
    else:
        item.metadata.namespace = target.namespace
        found = workloads.report(snapshot, kind, item)
    found.object, found.unknown = f"{kind}/{key}", caveats.unread(snapshot)
    return found


def _launching(snapshot: Snapshot, target: Target) -> WhyReport | None:
    """Report on a node that a group is adding, and that has no Node yet."""
    for group in snapshot[ALL_NODE_GROUPS] if target.query == ALL_NODES else ():
        for member in group.status.members:
            if member.name == target.name and member.launching:
                reason = (
                    f"it has not registered: NodeGroup {group.name} has it in phase {member.phase}"
                )
                fix = f"elbowroom why nodegroup/{group.name}"
                return WhyReport.of(Answer("nodes", "NotRegistered", reason, fix))
    return None


def _not_found(snapshot: Snapshot, target: Target, key: str) -> str:
    query, name, kind = target.query, target.name, target.query.resource.kind
    for each in snapshot.unreadable.get(query, ()):
        if each.key == key:
            return f"cannot read {kind} {key}: {each.problem}"
    if unlisted := snapshot.why_unlisted(query):
        return f"cannot find {kind} {key}: {unlisted}"
    missing, items = f"there is no {kind} {key}", list[Object](snapshot[query])
    if elsewhere := [x.metadata.namespace for x in items if x.name == name]:
        return f"{missing}; did you mean -n {wording.listed(elsewhere, 3)}?"
    here = [x.name for x in items if x.metadata.namespace == target.namespace]
    if target.ambiguous and not here:
        return f"{missing}, and {kinds.unknown_kind(target.namespace)}"
    if query == ALL_PODS and (other := _other_kind(snapshot, target)):
        return f"{missing}; did you mean {other}/{name}?"
    longer = [each for each in here if each.startswith(name)]
    hint = f"; did you mean {wording.listed(longer, 3)}?" if longer else ""
    return missing + (hint or wording.did_you_mean(name, here))


def _other_kind(snapshot: Snapshot, target: Target) -> str | None:
    """Return the kind of an object with the name that was taken for a pod's."""
    for pod in snapshot[ALL_PODS]:
        for namespace, kind, name in replicas.owners(pod):
            if (namespace, name) == (target.namespace, target.name) and kind in kinds.KINDS:
                return kind.lower()
    for query in _OTHER_KINDS:
        for each in snapshot[query]:
            if each.name == target.name and each.metadata.namespace in ("", target.namespace):
                return "pvc" if query == ALL_CLAIMS else query.resource.kind.lower()
    return None
