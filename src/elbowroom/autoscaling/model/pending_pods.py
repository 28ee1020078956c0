"""Answers why each pod without a node waits, from one simulation of them all."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from elbowroom.api.diskpool import DRIVER
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import explanation, scale_up
from elbowroom.autoscaling.model.causes import volumes
from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.autoscaling.model.causes.nearest import Stage
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, DEFAULT_SCHEDULER, Pod
from elbowroom.scheduling import fit_error
from elbowroom.scheduling.failures import Code
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.nominations import Nominations
from elbowroom.scheduling.pods import is_placeholder
from elbowroom.storage.model import volume_limits
from elbowroom.storage.model.pod_claims import ClaimState, PodVolumeClaim
from elbowroom.storage.model.volume_binding import claims_of

QUERIES = scale_up.QUERIES

# The codes of the answers that name no cause.
FITS, UNKNOWN, NOT_EXAMINED = "Fits", "Unknown", "NotExamined"
NODE_ON_ITS_WAY = "NodeOnItsWay"
# Pods that are missing from a snapshot could lift these failures, and no others.
_NEED_ALL_PODS = (Code.PodAffinity.name, Code.TopologySpread.name)


class PendingPods:
    """The simulation is built at the first answer that needs it."""

    def __init__(self, snapshot: Snapshot, subjects: Sequence[Pod] = ()) -> None:
        """`subjects` are examined even if they are placeholders, or too many other pods wait."""
        self._snapshot = snapshot
        self._subjects = {pod.key for pod in subjects}
        self._nominations = Nominations(snapshot)
        self._pending: dict[str, PendingPod] = {}
        self._examined: set[bytes] = set()
        self._answers: dict[object, tuple[Answer, PendingPod]] = {}
        self.unknown = snapshot.why_unlisted(ALL_NODES)

    @functools.cached_property
    def simulator(self) -> ScaleUpSimulator:
        """The cluster after the pending pods have been placed, as the autoscaler places them."""
        snapshot = self._snapshot
        simulator = ScaleUpSimulator(
            snapshot, (group for group in snapshot[ALL_NODE_GROUPS] if group.spec.scaling)
        )
        queue = [
            simulator.scheduler.pending_pod(pod)
            for pod in scale_up.waiting_pods(snapshot)
            if pod.key in self._subjects or not is_placeholder(pod, snapshot.trust)
        ]
        queue = scale_up.in_packing_order(queue)
        self._pending = {each.pod.key: each for each in queue}
        simulator.place_all(queue)
        subjects = {each.equivalence_key for each in queue if each.pod.key in self._subjects}
        self._examined = explanation.within_budget(simulator, queue) | subjects
        return simulator

    def answer(self, pod: Pod) -> Answer:
        """Explain a pod that has no node."""
        if held := self._held(pod):
            return held
        if self.unknown:
            return _by_last_message(pod, self.unknown)
        simulator = self.simulator
        pending, node = self._pending.get(pod.key), simulator.placed_on.get(pod.key)
        fits = node and self.is_real(node)
        if pending is None or not (fits or pending.equivalence_key in self._examined):
            reason = "too many different pods wait to examine each"
            return Answer(None, NOT_EXAMINED, reason, explanation.ASK_WHY)
        place = node and (self.is_real(node), node.added_by)
        if (key := (pending.equivalence_key, place)) not in self._answers:
            first = self._placed(pending, node) if node else explanation.explain(simulator, pending)
            self._answers[key] = first, pending
        found = explanation.with_claims_of(pending, *self._answers[key])
        if found.code in _NEED_ALL_PODS and (why := self._snapshot.why_unlisted(ALL_PODS)):
            return _by_last_message(pod, why)
        return self._unless_assumed(pending, found) if fits else found

    def left_like(self, pod: Pod) -> list[PendingPod]:
        """Return the pod, and the others of its kind that also fit nowhere."""
        own, placed = self._pending[pod.key], self.simulator.placed_on
        alike = (x for x in self._pending.values() if x.equivalence_key == own.equivalence_key)
        return [own, *(each for each in alike if each.pod.key not in placed and each is not own)]

    def left_by_kind(self) -> list[list[PendingPod]]:
        """Return the pods that fit nowhere, by equivalence key. The commonest come first."""
        if self.unknown or not scale_up.waiting_pods(self._snapshot):
            return []
        placed, kinds = self.simulator.placed_on, defaultdict(list)
        for key, pending in self._pending.items():
            if key not in placed:
                kinds[pending.equivalence_key].append(pending)
        return sorted(kinds.values(), key=len, reverse=True)

    def withdraw(self, pod: Pod) -> None:
        """Take the pod off the node that it was placed on or nominated for."""
        scheduler = self.simulator.scheduler
        nominated = scheduler.node_infos.get(self._nominations.node_of(pod))
        if node := self.simulator.placed_on.get(pod.key) or nominated:
            for each in [x for x in node.pods if x.pod.key == pod.key]:
                scheduler.remove_pod(each, node)

    def is_real(self, node: NodeInfo) -> bool:
        """Whether the node is simulated as it is now, and not as it will be."""
        return not node.added_by and node.name not in self.simulator.starting

    def _held(self, pod: Pod) -> Answer | None:
        """Explain a pod that the default scheduler is not trying to place."""
        spec = pod.spec
        if spec.scheduling_gates:
            gates = wording.listed([each.name or "(unnamed)" for each in spec.scheduling_gates])
            fix = "Check the controller that set the gate: it must remove it."
            return Answer(None, "SchedulingGated", f"the pod has the scheduling gate {gates}", fix)
        if spec.scheduler_name != DEFAULT_SCHEDULER:
            reason = f"the pod waits for scheduler {spec.scheduler_name}"
            if said := _scheduler_message(pod):
                return Answer(fit_error.wall_in(said), "OtherScheduler", f"{reason}: {said}")
            fix = f"Check that {spec.scheduler_name} runs, or correct the pod's schedulerName."
            return Answer(None, "OtherScheduler", f"{reason}, which has not tried it", fix)
        if node := self._nominations.node_of(pod):
            reason = (
                f"kube-scheduler has nominated node {node}, and waits for the pods that it"
                " preempted to end, or for the pod's volume"
            )
            return Answer(None, "Nominated", reason)
        return None

    def _placed(self, pending: PendingPod, node: NodeInfo) -> Answer:
        if self.is_real(node):
            return Answer(None, FITS, f"the pod fits on node {node.name} now")
        simulator = self.simulator
        real = filter(self.is_real, simulator.scheduler.node_infos.values())
        found, stage = explanation.on_nodes(simulator, pending, real)
        coming = f"node {node.name} is starting, and will take the pod"
        if node.added_by:
            scaling = simulator.limits.groups[node.added_by].spec.scaling
            theirs = scaling and scaling.by != "Elbowroom" and simulator.is_new(node)
            verb = "can add" if theirs else "adds"
            coming = f"NodeGroup {node.added_by} {verb} a node for the pod"
        if stage is None or stage < Stage.CAPACITY:
            return Answer("nodes", NODE_ON_ITS_WAY, coming)
        return Answer(found.wall, NODE_ON_ITS_WAY, f"{found.reason}; {coming}")

    def _unless_assumed(self, pending: PendingPod, fits: Answer) -> Answer:
        """Qualify the answer for a pod that fits, if it rests on what is not known."""
        pod, claims = pending.pod, claims_of(pending)
        for each in claims:
            if each.state in (ClaimState.Provisioning, ClaimState.Binding):
                return volumes.unbound(each.claim)
        assumed = [each.assumption for each in claims if each.assumption]
        assumed += ["its resourceClaims are not simulated"] * bool(pod.spec.resource_claims)
        node = self.simulator.placed_on[pod.key].name
        assumed += filter(None, [self._snapshot.why_unknown_on(ALL_PODS, node)])
        if pod.unschedulable and any(map(_may_need_attaching, claims)):
            assumed += filter(None, map(self._snapshot.unknown.get, volume_limits.QUERIES))
        if assumed:
            return _by_last_message(pod, assumed[0])
        if not pod.unschedulable:
            return fits
        fix = "Wait: kube-scheduler tries again within five minutes. If not, read its message."
        return replace(fits, fix=fix)


def _may_need_attaching(claim: PodVolumeClaim) -> bool:
    """Whether the volume is of a CSI driver other than ours, which may have an attach limit."""
    if claim.volume:
        return bool(claim.volume.spec.csi and claim.volume.spec.csi.driver != DRIVER)
    return not (claim.request or claim.static_only)


def _scheduler_message(pod: Pod) -> str:
    condition = pod.unschedulable_condition
    return wording.shortened(condition.message, 300) if condition else ""


def cannot_tell(why: str | None) -> Answer:
    return Answer(None, UNKNOWN, f"cannot tell, because {why}")


def _by_last_message(pod: Pod, why: str) -> Answer:
    """Without an answer of our own, the only evidence is kube-scheduler's last message."""
    if said := _scheduler_message(pod):
        reason = f"cannot tell, because {why}; kube-scheduler last said: {said}"
        return Answer(fit_error.wall_in(said), UNKNOWN, reason)
    return cannot_tell(why)
