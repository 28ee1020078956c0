"""Checks whether the nodes that a NodeGroup added have helped the pods they were added for.

The simulation cannot know every reason for which the scheduler rejects a node. This module looks
at what happened, and starts a back-off in `status.purchases`. It has no I/O and no clock.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta

from msgspec.structs import replace

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import ScaleUpRecord
from elbowroom.autoscaling.model.groups import counted_members
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator, is_empty
from elbowroom.autoscaling.model.scale_up_history import EntryKey, ScaleUpHistory
from elbowroom.autoscaling.model.scale_up_limits import size_of
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import FailureRank
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.scheduling import filters
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import PodRole, role

# The scheduler tries a pod again within ten seconds of a node's becoming Ready.
_SCHEDULING_TIME = timedelta(seconds=30)
# A node that has not helped may yet do so, once a driver has started on it.
_NODE_KEPT = timedelta(minutes=15)
# Another pod that starts or ends, on any node, can clear these.
_PASSING = (Code.TopologySpread, Code.PodAffinity)
_RETENTION = timedelta(hours=1)
# In seconds: after a node that did not help, after an unclear outcome, and at most.
_FIRST_BACKOFF, _FIRST_SHORT_BACKOFF, _MAX_BACKOFF = 1800, 60, 86400
# A new node was useful if other pods take this share of it.
_IN_USE = 0.5
_MAX_QUOTED = 200
# A reason may quote a pod's field of any length, and the status holds one for each entry.
_MAX_REFUSAL = 400


class ScaleUpOutcomes:
    def __init__(
        self,
        snapshot: Snapshot,
        history: ScaleUpHistory,
        placed: Sequence[Pod],
        simulator: ScaleUpSimulator | None = None,
        waiting: Sequence[PendingPod] = (),
    ) -> None:
        """`placed` are the pods bound since the last review. They may be gone by now.

        `simulator` is needed if pods are `waiting`, and must not have placed any of them yet.
        """
        self._snapshot, self._history, self._placed = snapshot, history, placed
        self._simulator = simulator
        self._waiting = list({pending.equivalence_key: pending for pending in waiting}.values())
        self._counts = Counter(pending.equivalence_key for pending in waiting)
        self._now = snapshot.time.replace(microsecond=0)
        self._nodes = {node.name: node for node in snapshot[ALL_NODES]}

    def review(self, groups: Iterable[NodeGroup]) -> set[str]:
        """Update the groups' entries, and return the empty nodes to keep for pending pods.

        Each pod keeps at most one node, since the group's later nodes came for other pods.
        """
        with_entries = (group for group in groups if self._history.entries[group.name])
        return {name for group in with_entries for name in self._review(group)}

    def _review(self, group: NodeGroup) -> list[str]:
        """Review one group. An entry ends when one of its pods is bound to a new node."""
        entries, kept = self._history.entries[group.name], []
        new = {key: self._new_nodes(group, entry) for key, entry in entries.items()}
        names, namespaces = set().union(*new.values()), {namespace for namespace, _ in entries}
        bound = (
            pod
            for pod in (*self._placed, *(self._snapshot[ALL_PODS] if names else ()))
            if pod.spec.node_name in names and pod.metadata.namespace in namespaces
        )
        helped = {
            key for x in bound if (key := self._key(group, x)) and x.spec.node_name in new[key]
        }
        elsewhere = {self._key(group, pod) for pod in self._placed}
        waiting = {self._key(group, pending.pod): pending for pending in self._waiting}
        counts: Counter[EntryKey | None] = Counter()
        for each in self._waiting:
            counts[self._key(group, each.pod)] += self._counts[each.equivalence_key]
        for key, entry in list(entries.items()):
            pending = waiting.get(key)
            if key in helped:
                after = None
            elif entry.retry_at:
                lasts = max(_RETENTION, timedelta(seconds=entry.backoff_seconds))
                after = entry if self._now - entry.retry_at < lasts else None
            elif key in elsewhere and not pending:
                after = self._without_outcome(entry)
            else:
                after = self._advance(group, entry, new[key], pending)
            if after is None:
                del entries[key]
                continue
            entries[key], since = after, after.unplaced_since
            if pending and (not after.retry_at or (since and self._now - since < _NODE_KEPT)):
                kept += self._empty(new[key])[: counts[key]]
        return kept

    def _empty(self, nodes: list[str]) -> list[str]:
        assert self._simulator
        return [name for name in nodes if is_empty(self._simulator.scheduler.node_infos[name])]

    def _key(self, group: NodeGroup, pod: Pod) -> EntryKey | None:
        entry = self._history.find(group.name, pod)
        return (entry.namespace, entry.digest) if entry else None

    def _new_nodes(self, group: NodeGroup, entry: ScaleUpRecord) -> list[str]:
        """Return the group's nodes that are newer than the entry. CKS does not date its VMs."""
        return [
            member.name
            for member in group.status.members
            if member.is_replica
            and (node := self._nodes.get(member.name))
            and (made := member.created or node.metadata.creation_timestamp)
            and made >= entry.ordered
        ]

    def _advance(
        self, group: NodeGroup, entry: ScaleUpRecord, nodes: list[str], pending: PendingPod | None
    ) -> ScaleUpRecord | None:
        """Return the next state of an entry whose outcome is open, or None to drop it."""
        if nodes and pending:
            return self._check_nodes(group, replace(entry, joined=True), nodes, pending)
        if nodes:
            # The pod's controller may recreate it.
            old = self._now - entry.ordered > _RETENTION
            return self._without_outcome(entry) if old else replace(entry, joined=True)
        if entry.refusal or (pending and entry.unplaced_since):
            why = entry.refusal or "would be like the last, which stayed unused"
            return self._failed(entry, why)
        if self._awaits_nodes(group):
            return entry
        if entry.joined:
            return self._unclear(entry, "were removed before such a pod got one")
        return self._without_outcome(entry)

    def _check_nodes(
        self, group: NodeGroup, entry: ScaleUpRecord, nodes: list[str], pending: PendingPod
    ) -> ScaleUpRecord | None:
        """Return the next state of an entry whose nodes have joined while its pod is pending."""
        simulator = self._simulator
        assert simulator
        taken: list[NodeInfo] = []
        free: dict[NodeInfo, FilterFailure | None] = {}
        for node in (simulator.scheduler.node_infos[name] for name in nodes):
            failure = simulator.scheduler.filter(pending, node)
            if failure and _taken_by_others(simulator, node, pending, failure):
                taken.append(node)
            elif not (failure and simulator.waits_for_pod_cidr(failure)):
                free[node] = failure
        if len(taken) == len(nodes) and not self._awaits_nodes(group):
            # A pod that is younger than the nodes has not lost them to others: it came too late.
            created = pending.pod.metadata.creation_timestamp or self._now
            late = all((x.node.metadata.creation_timestamp or created) < created for x in taken)
            if late or any(_share_in_use(simulator, node) >= _IN_USE for node in taken):
                return self._without_outcome(entry)
            return self._unclear(entry, "were taken by smaller pods first")
        reasons = (f"would be like {x.name}, which {why.reason}" for x, why in free.items() if why)
        refusal = wording.shortened(next(reasons, ""), _MAX_REFUSAL)
        if entry.refusal and not refusal:
            # Only now can the scheduler give the pod a node.
            entry = replace(entry, unplaced_since=None)
        entry = replace(entry, refusal=refusal)
        # The simulator holds a copy of each node that is still starting, so compare by identity.
        ready = [x.name for x in free if x.node is self._nodes[x.name] and x.node.ready]
        condition = pending.pod.unschedulable_condition
        if not ready or not (entry.refusal or condition):
            return entry
        entry = replace(entry, unplaced_since=(since := entry.unplaced_since or self._now))
        # While such a refusal lasts it stops more nodes for the pod, but it starts no back-off yet.
        may_pass = any(why and why.code in _PASSING for why in free.values())
        if self._now - since < (_NODE_KEPT if may_pass else _SCHEDULING_TIME):
            return entry
        quoted = f" ({condition.message[:_MAX_QUOTED]})" if condition and condition.message else ""
        unused = f"would be like {ready[0]}, which the scheduler did not give the pod{quoted}"
        return self._failed(entry, entry.refusal or unused)

    def _awaits_nodes(self, group: NodeGroup) -> bool:
        coming = any(x.launching and x.name not in self._nodes for x in group.status.members)
        return coming or counted_members(group) < size_of(group)

    def _failed(self, entry: ScaleUpRecord, why: str, least: int = _FIRST_BACKOFF) -> ScaleUpRecord:
        seconds = min(max(least, 2 * entry.backoff_seconds), _MAX_BACKOFF)
        return replace(
            entry,
            refusal=why if seconds else "",
            failures=entry.failures + 1,
            backoff_seconds=seconds,
            retry_at=self._now + timedelta(seconds=seconds),
        )

    def _unclear(self, entry: ScaleUpRecord, outcome: str) -> ScaleUpRecord:
        """Count a failure that a useful node can have too. The first one starts no back-off."""
        why = f"would be like the last ones, which {outcome}"
        entry = replace(entry, unplaced_since=None)
        return self._failed(entry, why, _FIRST_SHORT_BACKOFF if entry.failures else 0)

    def _without_outcome(self, entry: ScaleUpRecord) -> ScaleUpRecord | None:
        """Close an entry that showed nothing. It is kept if it has earlier failures."""
        closed = replace(entry, refusal="", unplaced_since=None, retry_at=self._now)
        return closed if entry.failures else None


def _taken_by_others(
    simulator: ScaleUpSimulator, node: NodeInfo, pending: PendingPod, failure: FilterFailure
) -> bool:
    """Whether the node rejects the pod only because of other pods, or of their volumes."""
    bare = simulator.daemon_sets.overhead_only(node)
    if failure.rank not in (FailureRank.FULL, FailureRank.BARRED):
        return False
    if filters.filter_capacity(pending.pod_info, bare):
        return False
    if filters.filter_capacity(pending.pod_info, node, preempting=True):
        return True
    if failure.wall == "disk":
        claims = simulator.scheduler.volumes.claims.values()
        return any(claim.selected_node == node.name for claim in claims)
    return len(node.pods) > len(bare.pods)


def _share_in_use(simulator: ScaleUpSimulator, node: NodeInfo) -> float:
    """Return the largest used share of any resource or disk, without DaemonSet and static pods."""
    used: Counter[str] = Counter()
    for pod_info in node.pods:
        if role(pod_info.pod) is not PodRole.OVERHEAD:
            used.update(pod_info.requests)
    disks = simulator.scheduler.volumes.capacity.spaces(node.name)
    shares = [used[name] / amount for name, amount in node.allocatable.items() if amount]
    shares += [1 - each.free / each.size for each in disks if each.size]
    return max(shares, default=0)
