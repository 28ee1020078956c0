"""Replaces the nodes that were made from older settings, within `spec.rollout`'s limits.

With `localVolumes: Move`, it replaces a marked node too.
"""

import functools

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import OUTDATED, Member
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import scale_down, template
from elbowroom.nodegroups.model.state import ClusterState
from elbowroom.nodegroups.providers.base import GroupPlan
from elbowroom.nodegroups.providers.cloudstack.cloud_state import CloudState
from elbowroom.nodegroups.providers.cloudstack.plan_input import PlanInput


def may_surge(group: NodeGroup, cloud: CloudState, cluster: ClusterState) -> bool:
    """Whether the next plan can add a node for a rolling update, and so needs the free podCIDRs.

    Counting them takes a pass over every node, which other plans are spared.
    """
    current = template.revision(group)
    members = [member for member in group.status.members if not member.external]
    for name, stored in (dict.fromkeys(cloud.vms) | {x.name: x.revision for x in members}).items():
        revision = stored or ((node := cluster.node(name)) and node.revision) or current
        outdated = revision != current and not group.spec.rollout.paused
        if outdated and not scale_down.drain_blocker(cluster, group, name):
            return True
    return any(member.reason == OUTDATED or member.marked_since for member in members)


def replace_surge_first(inputs: PlanInput, plan: GroupPlan) -> None:
    """End the drain of a node with volumes, if its replacement is outdated too and still empty.

    That node uses up `maxSurge`, and may be unable to take the volumes. It is drained next.
    """
    cluster, group = inputs.cluster, inputs.group
    if group.spec.rollout.paused or inputs.launch_blocked:
        return
    outdated = (member for member in plan.counted if member.revision != inputs.revision)
    empty = [member.revision for member in outdated if not cluster.local_volumes(member.name)]
    for member in plan.own:
        node = cluster.node(member.name)
        if (member.phase, member.reason) != ("Draining", OUTDATED) or not (node and node.ready):
            continue
        other = next((revision for revision in empty if revision != member.revision), None)
        if other is not None and cluster.local_volumes(member.name):
            empty.remove(other)
            member.phase, member.reason = "Joined", ""


class RollingUpdate:
    def __init__(self, inputs: PlanInput, plan: GroupPlan, wanted: int) -> None:
        self._inputs, self._plan, self._wanted = inputs, plan, wanted
        self._limits = inputs.group.spec.rollout
        self._outdated = [x for x in plan.counted if x.revision != inputs.revision or self._due(x)]
        blocker = functools.partial(scale_down.drain_blocker, inputs.cluster, inputs.group)
        found = {member.name: blocker(member.name) for member in self._outdated}
        self._blocked = {name: problem for name, problem in found.items() if problem}
        self._to_replace: list[Member] = []
        if wanted and len(self._outdated) > len(self._blocked) and not self._limits.paused:
            # A scale-down in mid-roll looks like a surge, so its marked node goes with the roll.
            due = (x for x in plan.counted if x.revision != inputs.revision or self._marked(x))
            self._to_replace = [member for member in due if not blocker(member.name)]
        # Some CNIs need no podCIDR. Others report Ready before they have the one they need.
        nodes = (inputs.cluster.node(member.name) for member in plan.own)
        self._needs_pod_cidr = any(node and node.has_pod_cidr for node in nodes)

    @property
    def surge(self) -> int:
        """How many members the group may count beyond `replicas`."""
        return min(self._limits.max_surge, len(self._to_replace))

    def advance(self) -> int:
        """Drain the outdated nodes that can be spared, and return how many VMs to add."""
        plan = self._plan
        self._drain_outdated()
        ends = (x.marked_since + scale_down.MARK_GRACE for x in plan.counted if x.marked_since)
        plan.deadlines += [end for end in ends if end > self._inputs.now]
        due = sum(member.is_replica for member in self._to_replace)
        leaving = sum(member.reason == OUTDATED for member in plan.own)
        short = self._wanted - len(plan.counted)
        self._report(due + leaving)
        if not (due or leaving):
            return short
        # The nodes that are leaving still hold a VM, an IP address and a podCIDR.
        within = short - leaving
        missing = min(short + due, within + self._limits.max_surge)
        if missing > max(within, 0):
            free, limit = self._surge_limit()
            missing = min(missing, max(within, free))
            if missing <= 0 and not leaving and all(map(self._is_available, self._staying())):
                plan.problems.append(limit)
        return missing

    def _drain_outdated(self) -> None:
        inputs, plan = self._inputs, self._plan
        if not self._to_replace or inputs.launch_blocked:
            return
        least = self._wanted - self._limits.max_unavailable
        awaited = sum(not self._is_available(member) for member in self._staying())
        slack = len(plan.counted) - awaited - least
        spare = 0 if plan.setback else sum(map(self._is_available, plan.counted)) - least
        leaving = any(member.reason == OUTDATED for member in plan.own)
        surges = self._limits.max_surge and (awaited or leaving or self._surge_limit()[0] > 0)
        for member in sorted(self._to_replace, key=self._order)[: max(0, slack)]:
            available = self._is_available(member)
            # Volumes wait for the surge node, or they would move twice.
            reserve = self._limits.max_unavailable if surges and self._has_volumes(member) else 0
            if available and spare <= reserve:
                break
            spare -= available
            member.phase, member.reason = "Draining", OUTDATED

    def _surge_limit(self) -> tuple[int, ConditionError]:
        """Count the new VMs that would get a podCIDR and an IP, and name the tighter limit."""
        inputs, counted = self._inputs, self._plan.counted
        limits = []
        if (cidrs := inputs.cloud.free_pod_cidrs) is not None:
            text = "would get no pod block: add a PodRange or a CNI pool"
            limits.append((cidrs, "NoPodBlock", text))
        if inputs.cloud.free_addresses is not None:
            left = inputs.cloud.free_addresses - sum(not member.address for member in counted)
            text = f"would get no address in network {inputs.cloud.network.name}: free one"
            limits.append((left, "NoNodeAddress", text))
        free, reason, text = min(limits, default=(self._wanted + self._limits.max_surge, "", ""))
        message = f"the roll waits, as a new node {text}, or set spec.rollout.maxUnavailable"
        return free, ConditionError(message, reason)

    def _report(self, left: int) -> None:
        inputs, plan = self._inputs, self._plan
        old = wording.counted(left + len(self._blocked), "node")
        if self._limits.paused:
            if self._outdated:
                kept = wording.counted(len(self._outdated), "node")
                plan.warn(f"spec.rollout.paused keeps {kept} on older settings", "RolloutPaused")
        elif left:
            outdated = any(member.revision != inputs.revision for member in plan.own)
            which = "nodes made from older settings" if outdated else "marked nodes"
            progress = f"replacing {which}: {old} to go"
            failed = any(map(inputs.has_failed, self._staying()))
            if plan.setback or inputs.launch_blocked or failed:
                progress = f"the roll is halted, with {old} to go"
                message = f"the roll is halted until the new nodes are Ready, with {old} to go"
                plan.warn(message, "RolloutHalted")
            plan.rollout = ConditionError(progress, "Rolling")
        else:
            plan.problems += self._blocked.values()

    def _staying(self) -> list[Member]:
        due = {member.name for member in self._to_replace}
        return [x for x in self._plan.counted if x.name not in due and x.name not in self._blocked]

    def _is_available(self, member: Member) -> bool:
        node = self._inputs.cluster.node(member.name)
        if node is None or member.phase != "Joined":
            return False
        return node.ready and node.initialized and (node.has_pod_cidr or not self._needs_pod_cidr)

    def _marked(self, member: Member) -> bool:
        node = self._inputs.cluster.node(member.name)
        return node is not None and node.marked_for_deletion

    def _due(self, member: Member) -> bool:
        """Whether the member has been marked for so long that no scale-down is meant."""
        since = None if self._limits.paused else member.marked_since
        return since is not None and self._inputs.now >= since + scale_down.MARK_GRACE

    def _has_volumes(self, member: Member) -> bool:
        return bool(self._inputs.cluster.local_volumes(member.name))

    def _order(self, member: Member) -> tuple[bool, bool, bool, float]:
        load, marked = self._inputs.cluster.load(member.name), self._marked(member)
        return self._is_available(member), not marked, self._has_volumes(member), load
