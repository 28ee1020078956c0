"""`why` for a node: what keeps it from taking pods."""

from collections import Counter
from collections.abc import Iterator

from elbowroom.api.diskpool import ALL_DISK_POOLS, TOPOLOGY_LABEL
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.autoscaling.model.causes import rules
from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.autoscaling.model.pending_pods import PendingPods
from elbowroom.autoscaling.model.scale_up_limits import ScaleUpLimits
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import COMPUTE, Wall
from elbowroom.ipam.model.address_capacity import capacity_of
from elbowroom.ipam.model.pod_ipam.address_filter import code_of
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import ALL_NODES, CONTROL_PLANE_LABEL, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.reports.plan import new_pool, remedies
from elbowroom.reports.status import addresses
from elbowroom.reports.why.why_report import WhyReport
from elbowroom.scheduling import placement
from elbowroom.scheduling.failures import Code
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model.pools import pool_of

_MOST_NOTES = 5
_OTHER_TAINT: tuple[Wall, str] = (
    "nodes",
    "Check the component that set the taint: it must remove it.",
)
# By taint, the wall and the fix.
_KNOWN_TAINTS: dict[str, tuple[Wall, str]] = {
    "node.kubernetes.io/disk-pressure": ("disk", "Free space on the node's own file systems."),
    "node.kubernetes.io/memory-pressure": ("memory", "Stop or move what uses the node's memory."),
    placement.AWAITING_ZONES: (
        "nodes",
        "Wait: the operator removes it once the other zones have a node, or after five minutes.",
    ),
}


def find(snapshot: Snapshot, name: str) -> Node | None:
    return next((node for node in snapshot[ALL_NODES] if node.name == name), None)


def report(snapshot: Snapshot, node: Node) -> WhyReport:
    simulation = PendingPods(snapshot)
    node_info = NodeInfo.of(
        node,
        (pod for pod in snapshot[ALL_PODS] if pod.spec.node_name == node.name),
        uses_pod_cidr=not capacity_of(snapshot).cni_ignores_blocks,
    )
    faults = [WhyReport.of(each) for each in _faults(snapshot, node_info)]
    if first := unable_to_run(snapshot, node, needs_address=True):
        faults.insert(0, first)
    elif short := without_address(snapshot, node):
        faults.append(short)
    found = faults[0] if faults else WhyReport.not_waiting("TakesPods", _room(snapshot, node_info))
    found.notes = [wording.sentence(f"also, {each.reason}") for each in faults[1:]]
    for taint in node.spec.taints:
        if taint.effect != "PreferNoSchedule" and not placement.is_transient_taint(taint.key):
            found.notes.append(f"It takes only pods that tolerate {taint.key}:{taint.effect}.")
    if not faults:
        found.notes += _refused(simulation, node.name)
    return found


def unable_to_run(snapshot: Snapshot, node: Node, *, needs_address: bool) -> WhyReport | None:
    """Report why the node starts no pod, even one that is bound to it."""
    ready, name = find_condition(node.status.conditions, "Ready"), node.name
    if ready and ready.status == "Unknown":
        fix = "Check that the machine runs, and that its kubelet reaches the API server."
        reason = f"the kubelet of node {name} has stopped reporting"
        return WhyReport.of(Answer("nodes", Code.NotReady.name, reason, fix))
    if needs_address and (found := _without_pod_cidr(snapshot, node)):
        return found
    if needs_address and ready and ready.status != "True":
        said = ready.message or ready.reason
        reason = f"node {name} is not Ready{f': {said}' if said else ''}"
        fix = "Read the kubelet's log on the node, and check that the CNI's pod runs there."
        return WhyReport.of(Answer("nodes", Code.NotReady.name, reason, fix))
    return None


def agent_fault(snapshot: Snapshot, node: Node) -> Answer | None:
    """Say why Elbowroom's agent does not serve the node's disks."""
    storage = next((x for x in snapshot[ALL_NODE_STORAGES] if x.name == node.name), None)
    unreported = storage is None and snapshot.is_complete(ALL_NODE_STORAGES)
    if unreported or TOPOLOGY_LABEL not in node.metadata.labels:
        fix = "Check that the agent's DaemonSet selects and tolerates the node, and read its log."
        return Answer("disk", "NoAgent", f"no Elbowroom agent has registered on {node.name}", fix)
    ready = find_condition(storage.status.conditions, "Ready") if storage else None
    if ready and ready.status == "False":
        reason = f"the agent cannot serve node {node.name}: {ready.message}"
        return Answer("disk", "AgentFailing", reason, "Run `vgs` there, and read the agent's log.")
    return None


def _without_pod_cidr(snapshot: Snapshot, node: Node) -> WhyReport | None:
    cause = addresses.report(snapshot, capacity_of(snapshot)).waiting_reasons.get(node.name)
    if cause is None:
        return None
    limits = ScaleUpLimits(snapshot)
    if limits.ipam.unknown:
        # The node may need none, and a node that needs one is not Ready without it.
        return None
    pools = limits.ipam.pools
    code, lacking = (Code.NoAddress, "pod addresses") if pools else (Code.NoPodCIDR, "podCIDR")
    found = WhyReport.of(
        Answer("addresses", code.name, f"node {node.name} has no {lacking}: {cause}")
    )
    if node.name in limits.allocated:
        found.fix = f"Read the log of {pools.allocator}." if pools else remedies.CHECK_THE_ALLOCATOR
        return found
    missing = len(limits.without_pod_cidr)
    return found.fixed_by(remedies.for_addresses(snapshot, limits.ipam, node, missing))


def without_address(snapshot: Snapshot, node: Node, pod: Pod | None = None) -> WhyReport | None:
    """Report why the CNI's pools give the pod, or any next pod, no address on the node."""
    ipam = capacity_of(snapshot)
    if pod and ipam.pools:
        ipam.pools.forget(pod)
    if not (ipam.pools and (shortfall := ipam.pools.shortfall(node, pod))):
        return None
    who = "the pod" if pod else "another pod"
    reason = f"node {node.name} has no address for {who}: {ipam.pools.cause(shortfall)}"
    found = WhyReport.of(Answer("addresses", code_of(shortfall).name, reason))
    return found.fixed_by(
        new_pool.remedy(snapshot, ipam, ipam.pools, new_pool.Need(node, 0, pod, 1))
    )


def _faults(snapshot: Snapshot, node_info: NodeInfo) -> Iterator[Answer]:
    """Yield what keeps the scheduler from using a node that could run pods."""
    node, name = node_info.node, node_info.name
    if node.spec.unschedulable:
        yield _cordoned(snapshot, name)
    for key in dict.fromkeys(each.key for each in node.spec.taints):
        starts = placement.is_startup_taint(key) and not node.ready
        if placement.is_transient_taint(key) and key != placement.CORDON.key and not starts:
            wall, fix = _KNOWN_TAINTS.get(key, _OTHER_TAINT)
            yield Answer(wall, Code.UntoleratedTaint.name, f"node {name} has the taint {key}", fix)
    if node_info.allocatable.get("pods") and node_info.free["pods"] <= 0:
        reason = f"all {node_info.allocatable['pods']:,} pod slots of node {name} are taken"
        fix = "Add a node, or raise the kubelet's maxPods as far as its podCIDR allows."
        yield Answer("pods", Code.TooManyPods.name, reason, fix)
    if node_info.addresses is not None and node_info.addresses_used >= node_info.addresses:
        reason = f"all {node_info.addresses:,} pod addresses of node {name} are taken"
        fix = f"Lower its maxPods to {node_info.addresses:,}, or rejoin it with a larger podCIDR."
        yield Answer("addresses", Code.PodCIDRFull.name, reason, fix)
    if _should_have_disks(snapshot, node) and (fault := agent_fault(snapshot, node)):
        yield fault


def _cordoned(snapshot: Snapshot, name: str) -> Answer:
    for group in snapshot[ALL_NODE_GROUPS]:
        if any(
            x.name == name and x.phase in ("Draining", "Destroying") for x in group.status.members
        ):
            reason = f"node {name} is cordoned, because NodeGroup {group.name} is removing it"
            return Answer("nodes", "Draining", reason, f"elbowroom why nodegroup/{group.name}")
    reason = f"node {name} is cordoned"
    return Answer("placement", Code.Unschedulable.name, reason, *rules.uncordon(name))


def _should_have_disks(snapshot: Snapshot, node: Node) -> bool:
    labels = node.metadata.labels
    selected = any(pool_of(each).group_for(labels) for each in snapshot[ALL_DISK_POOLS])
    return selected and CONTROL_PLANE_LABEL not in labels


def _room(snapshot: Snapshot, node_info: NodeInfo) -> str:
    if snapshot.why_unknown_on(ALL_PODS, node_info.name):
        return "it is Ready and takes pods"
    cpu, memory, pods = (max(0, node_info.free[each]) for each in COMPUTE)
    return (
        f"it takes pods, and has {wording.cores(cpu)} CPU, {wording.size(memory)} of memory and"
        f" {wording.counted(pods, 'pod slot')} free"
    )


def _refused(simulation: PendingPods, name: str) -> list[str]:
    """Say why the pods that fit nowhere do not go to this node."""
    counts: Counter[str] = Counter()
    for alike in simulation.left_by_kind():
        scheduler = simulation.simulator.scheduler
        if failure := scheduler.filter(alike[0], scheduler.node_infos[name]):
            counts[failure.reason] += len(alike)
    return [
        f"It refuses {wording.counted(pods, 'waiting pod')}, because it {reason}."
        for reason, pods in counts.most_common(_MOST_NOTES)
    ]
