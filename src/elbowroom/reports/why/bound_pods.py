"""`why` for a pod that has a node, and has not started there."""

import re
from collections.abc import Iterator

from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.autoscaling.model.causes import volumes
from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.autoscaling.model.pending_pods import PendingPods, cannot_tell
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.reports.why import events, nodes
from elbowroom.reports.why.why_report import WhyReport
from elbowroom.scheduling.failures import Code
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model.move_state import moved_from
from elbowroom.storage.model.persistent_volume import handle_of
from elbowroom.storage.model.pod_claims import ClaimState, PodVolumeClaim
from elbowroom.storage.model.volume_binding import claims_of

# What host-local, Calico, Cilium and the AWS VPC CNI say when they have no address to give.
_NO_ADDRESS = re.compile(
    r"no IP addresses available|failed to (assign|allocate)\b.*\b(IP|range)|no more free"
    r"|range is full|No more IPs",
    re.IGNORECASE,
)
_VOLUME_EVENTS = ("FailedMount", "FailedAttachVolume", "FailedMapVolume")


def report(snapshot: Snapshot, pod: Pod, simulation: PendingPods) -> WhyReport:
    name = pod.spec.node_name
    if simulation.unknown:
        return WhyReport.of(_from_events(snapshot, pod) or cannot_tell(simulation.unknown))
    if (real := nodes.find(snapshot, name)) is None:
        fix = "Delete the pod, so that its controller makes another."
        return WhyReport.of(Answer("nodes", "NodeGone", f"its node {name} does not exist", fix))
    if found := nodes.unable_to_run(snapshot, real, needs_address=not pod.spec.host_network):
        found.reason = f"the pod is on node {name}, and {found.reason}"
        return found
    node = simulation.simulator.scheduler.node_infos[name]
    starting = Answer(None, "Starting", f"the pod is starting on node {name}, and no fault shows")
    answers = (*_volumes(snapshot, pod, simulation), *_addresses(pod, node))
    if answers:
        return WhyReport.of(answers[0])
    said = _from_events(snapshot, pod)
    # Any other warning comes after the pod has its address.
    may_lack = not pod.spec.host_network and (said is None or said.wall == "addresses")
    if may_lack and (short := nodes.without_address(snapshot, real, pod)):
        return short
    return WhyReport.of(said or starting)


def _addresses(pod: Pod, node: NodeInfo) -> Iterator[Answer]:
    bound = sum(bool(x.pod.spec.node_name) and not x.pod.spec.host_network for x in node.pods)
    if node.addresses is not None and bound > node.addresses and not pod.spec.host_network:
        reason = (
            f"the pod has no address: node {node.name} has {wording.counted(bound, 'pod')}, and its"
            f" podCIDR {node.node.pod_cidrs[0]} has addresses for {node.addresses:,}"
        )
        fix = (
            f"Lower the kubelet's maxPods on {node.name} to {node.addresses:,}, or rejoin the node"
            " with a larger podCIDR. Then delete the pod."
        )
        yield Answer("addresses", Code.PodCIDRFull.name, reason, fix)


def _volumes(snapshot: Snapshot, pod: Pod, simulation: PendingPods) -> Iterator[Answer]:
    simulator = simulation.simulator
    scheduler = simulator.scheduler
    node, pending = scheduler.node_infos[pod.spec.node_name], scheduler.pending_pod(pod)
    if pending.cause:
        yield volumes.unusable_claim(pending.cause, simulator.claim_names, simulator.class_names)
    for each in claims_of(pending):
        subject = f"claim {each.claim.name}"
        if not each.reaches(node.node):
            reason = f"the pod is on node {node.name}, which cannot reach the volume of {subject}"
            fix = "Recreate the pod without nodeName, so that it is scheduled to its volume."
            if pod.controller and each.volume and moved_from(each.volume):
                reason += ", because the volume has moved"
                fix = f"kubectl delete pod {pod.name} -n {pod.metadata.namespace}"
            yield Answer("volumes", Code.VolumeNodeConflict.name, reason, fix)
        elif each.state is ClaimState.Bound:
            yield from faults_of(snapshot, each)
        elif each.state is not ClaimState.Unknown:
            yield _unbound(each)


def faults_of(snapshot: Snapshot, each: PodVolumeClaim) -> Iterator[Answer]:
    """Yield what keeps one of our bound volumes from being mounted."""
    handles = set(handle_of(each.volume)) if each.volume else set()
    for volume in (x for x in snapshot[ALL_DISK_VOLUMES] if x.name in handles):
        subject = f"the volume of claim {each.claim.name}"
        if volume.status.phase == "Lost":
            reason = f"{subject} is missing on node {volume.spec.node}"
            fix = "Put the disk back. Or delete the claim, and restore its data from a backup."
            yield Answer("disk", "VolumeLost", reason, fix)
        elif (node := nodes.find(snapshot, volume.spec.node)) and (
            fault := nodes.agent_fault(snapshot, node)
        ):
            reason = f"{subject} is on node {node.name}, and {fault.reason}"
            yield Answer("volumes", fault.code, reason, fault.fix)


def _unbound(each: PodVolumeClaim) -> Answer:
    claim, storage_class = each.claim, each.storage_class
    ours = storage_class and storage_class.provisioner == DRIVER
    if each.state is ClaimState.WaitingForConsumer and not ours:
        reason = f"the pod has a nodeName, so no scheduler picks a node for claim {claim.name}"
        fix = "Give the pod a nodeSelector on kubernetes.io/hostname in place of nodeName."
        return Answer("volumes", "ClaimBypassesScheduler", reason, fix)
    return volumes.unbound(claim)


def _from_events(snapshot: Snapshot, pod: Pod) -> Answer | None:
    for event in events.about(snapshot, PODS.kind, pod):
        said = f"on node {pod.spec.node_name}: {wording.shortened(str(event), 400)}"
        if event.reason == "FailedCreatePodSandBox" and _NO_ADDRESS.search(event.message):
            fix = "Give the CNI more addresses, or release those that it holds for no pod."
            return Answer("addresses", "NoAddress", f"the pod gets no address {said}", fix)
        if event.reason in _VOLUME_EVENTS:
            fix = "Correct what the message names, or read the log of the volume's driver."
            return Answer("volumes", event.reason, f"a volume cannot be mounted {said}", fix)
        return Answer(None, "KubeletWarning", f"the pod cannot start {said}")
    return None
