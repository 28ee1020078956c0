"""What keeps a node whether or not its pods fit elsewhere: its state, its pods and its volumes."""

import contextlib
import functools
from datetime import datetime, timedelta
from typing import NamedTuple

from elbowroom.api.consolidation import KEEP_UNTIL
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.model import annotations
from elbowroom.autoscaling.model.annotations import SAFE_TO_EVICT, SAFE_VOLUMES
from elbowroom.autoscaling.model.groups import is_busy
from elbowroom.autoscaling.model.relocation import Relocator
from elbowroom.cluster import wording
from elbowroom.cluster.movable import VolumeSet
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import meta, taints
from elbowroom.kube.objects.node import CONTROL_PLANE_LABEL, Node
from elbowroom.kube.objects.pod import ALL_PODS, DEFAULT_SCHEDULER, Pod
from elbowroom.kube.objects.storage import ALL_PERSISTENT_VOLUMES
from elbowroom.nodegroups.cluster_cache import CORDONED
from elbowroom.nodegroups.node_volumes import NodeVolumes
from elbowroom.nodegroups.snapshot_state import cluster_state_of
from elbowroom.scheduling import placement, surge
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import leaves_on_drain

BUDGET = "DisruptionBudget"
# The longest that a plan waits for pods to end, or for one Deployment's pods to be replaced.
LONGEST_WAIT = timedelta(hours=1)
# The controllers whose pods can start again elsewhere. A Deployment controls a released pod.
_REPLICATING = ("ReplicaSet", "StatefulSet", "ReplicationController", "Deployment")
_MARK_SAFE = f'annotate the pod {SAFE_TO_EVICT}: "true"'


class Keep(NamedTuple):
    """Why a node stays."""

    # A stable word for programs.
    code: str
    # A clause, such as "pod shop/debug has no controller".
    reason: str
    fix: str = ""


class Blockers:
    def __init__(self, snapshot: Snapshot, relocator: Relocator) -> None:
        self._snapshot, self._relocator = snapshot, relocator
        groups = snapshot[ALL_NODE_GROUPS]
        # By the name of each member, other than the external ones.
        self.group_of = {x.name: g for g in groups for x in g.status.members if not x.external}
        self._external = {x.name: g for g in groups for x in g.status.members if x.external}
        self._changing = {group.name for group in groups if is_busy(group)}

    @functools.cached_property
    def volumes(self) -> NodeVolumes:
        snapshot = self._snapshot.copy()
        # Indexing the other pods would take longer than all else here.
        snapshot[ALL_PODS] = (pod for pod in snapshot[ALL_PODS] if pod.spec.volumes)
        return cluster_state_of(snapshot).local

    @functools.cached_property
    def _surges(self) -> surge.Surges:
        return surge.Surges(self._snapshot)

    def is_replaced_first(self, pod: Pod) -> bool:
        """Whether the drain starts the new pod first. Only a NodeGroup's drain does."""
        return pod.spec.node_name in self.group_of and self._surges.is_replaced_first(pod)

    def of(self, node_info: NodeInfo) -> Keep | None:
        keep = self.of_state(node_info.node) or self.of_contents(node_info)
        return keep or self._of_ending_pods(node_info)

    def of_state(self, node: Node) -> Keep | None:
        """Check what no longer matters once the node's drain has begun."""
        group = self.group_of.get(node.name)
        if CONTROL_PLANE_LABEL in node.metadata.labels:
            return Keep("ControlPlane", "it is a control plane node")
        if owner := self._external.get(node.name):
            return Keep("External", f"it is an external node of NodeGroup {owner.name}")
        if node.terminating or (node.spec.unschedulable and CORDONED in node.metadata.annotations):
            return Keep("Leaving", "it is being removed already")
        if node.spec.unschedulable:
            reason = "it is cordoned, and so is left to whoever cordoned it"
            return Keep("Cordoned", reason, f"kubectl uncordon {node.name}")
        if node.status.conditions and not node.ready:
            return Keep("NotReady", "it is not Ready")
        if group and (setback := group.status.setback):
            reason = f"NodeGroup {group.name} cannot be scaled for now ({setback.reason})"
            return Keep("GroupChanging", reason, f"see `elbowroom why nodegroup/{group.name}`")
        if group and group.name in self._changing:
            return Keep("GroupChanging", f"NodeGroup {group.name} is adding or removing nodes")
        until = _parsed_time(node.metadata.annotations.get(KEEP_UNTIL, ""))
        if until and until > self._snapshot.time:
            reason = (
                f"an attempt to empty it failed, and none follows until {meta.timestamp(until)}"
            )
            return Keep("GivenBack", reason, f"kubectl annotate node {node.name} {KEEP_UNTIL}-")
        return None

    def of_contents(
        self, node_info: NodeInfo, evicted: frozenset[str] = frozenset(), *, budgets: bool = True
    ) -> Keep | None:
        """Check the annotations, the volumes and the pods. Only an annotation stops `evicted`."""
        node = node_info.node
        if key := annotations.keeping_node(node):
            return Keep("Annotation", f"it has the annotation {key}")
        if why := self._snapshot.why_unknown_on(ALL_PODS, node.name):
            return Keep("Unknown", f"its pods are unknown: {why}")
        if keep := self._of_volumes(node.name, self.group_of.get(node.name)):
            return keep
        pods = [x.pod for x in node_info.pods if x.pod.spec.node_name and not x.pod.terminating]
        for pod in sorted(pods, key=lambda pod: pod.key):
            if surge.failed_recently(pod, self._snapshot.time):
                reason = f"a new pod in place of {pod.key} has lately failed to become Ready"
                return Keep("ReplacementFailed", reason)
            if key := annotations.keeping_pod(pod, self._snapshot.time):
                return Keep("Annotation", f"pod {pod.key} has the annotation {key}")
            if pod.uid in evicted or not leaves_on_drain(pod):
                continue
            if keep := _of_pod(pod) or (self._of_budgets(pod) if budgets else None):
                return keep
        return None

    def volumes_to_move(self, node: str) -> list[VolumeSet]:
        group = self.group_of.get(node)
        found = self.volumes.sets_on(node) if group and group.moves_volumes else []
        return [each for each in found if isinstance(each, VolumeSet)]

    def _of_volumes(self, node: str, group: NodeGroup | None) -> Keep | None:
        if why := self._snapshot.unknown.get(ALL_PERSISTENT_VOLUMES):
            return Keep("Unknown", f"its volumes are unknown: {why}")
        if not (held := self.volumes.on(node)):
            return None
        reason = f"it holds local volumes ({wording.listed([x.name for x in held], 3)})"
        if not (group and group.moves_volumes):
            fix = f"elbowroom disks drain {node}"
            if group:
                fix += f", or set spec.localVolumes of NodeGroup {group.name} to Move"
            return Keep("LocalVolumes", reason, fix)
        if self.volumes.kept_on(node) != held:
            return Keep("LocalVolumes", f"{reason}, which consolidation never destroys")
        if refusal := self.volumes.why_unmovable(node):
            return Keep("LocalVolumes", f"{reason}, and {refusal}")
        if self.volumes.has_failed_move(node):
            return Keep(
                "LocalVolumes", f"{reason}, and a move has failed", "kubectl get volumemoves"
            )
        return None

    def _of_ending_pods(self, node_info: NodeInfo) -> Keep | None:
        for pod in (each.pod for each in node_info.pods if each.pod.terminating):
            ends = pod.metadata.deletion_timestamp
            if ends and ends > self._snapshot.time + LONGEST_WAIT and leaves_on_drain(pod):
                reason = f"pod {pod.key} may take until {meta.timestamp(ends)} to end"
                return Keep("PodEnding", reason)
        return None

    def _of_budgets(self, pod: Pod) -> Keep | None:
        refusal = self._relocator.refusal(pod)
        if refusal is None or (self.is_replaced_first(pod) and not refusal.budget.refusal(pod, 1)):
            return None
        return Keep(BUDGET, f"PodDisruptionBudget {refusal.budget.budget.key} {refusal.reason}")


def _of_pod(pod: Pod) -> Keep | None:
    notes, spec, owner = pod.metadata.annotations, pod.spec, pod.controller
    if spec.scheduler_name != DEFAULT_SCHEDULER:
        reason = f"pod {pod.key} has the scheduler {spec.scheduler_name}, which is not simulated"
        return Keep("NotSimulated", reason)
    if spec.resource_claims:
        return Keep("NotSimulated", f"pod {pod.key} has ResourceClaims, which are not simulated")
    if owner and taints.tolerates_all([placement.CORDON], spec.tolerations):
        reason = f"pod {pod.key} tolerates a cordon, so it could come back to this node"
        return Keep("ToleratesCordon", reason, "give its tolerations a key")
    if notes.get(SAFE_TO_EVICT) == "true":
        return None
    if owner is None:
        reason = f"pod {pod.key} has no controller, so nothing would start it again"
        return Keep("NoController", reason, _MARK_SAFE)
    if owner.kind == "Job":
        return Keep("Job", f"pod {pod.key} of a Job has not finished", _MARK_SAFE)
    if owner.kind not in _REPLICATING:
        reason = f"pod {pod.key} is controlled by a {owner.kind}, which may not start it again"
        return Keep("CustomController", reason, _MARK_SAFE)
    if spec.node_volumes:
        disposable = {each.strip() for each in notes.get(SAFE_VOLUMES, "").split(",")}
        if names := [name for name in spec.node_volumes if name not in disposable]:
            reason = f"pod {pod.key} has data in the emptyDir or hostPath volume {names[0]}"
            return Keep("LocalData", reason, _MARK_SAFE)
    return None


def _parsed_time(text: str) -> datetime | None:
    with contextlib.suppress(ValueError):
        if text and (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    return None
