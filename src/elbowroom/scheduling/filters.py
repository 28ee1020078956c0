"""The filters that need only one pod and one node."""

from collections.abc import Iterator

from elbowroom.kube import taints
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling import placement
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.node_info import NodeInfo, PodInfo

# When a node lacks several resources, an extended one is reported first, and then these in order.
_REPORTING_ORDER = ("cpu", "memory", "pods")
_INSUFFICIENT = {
    "cpu": Code.InsufficientCPU,
    "memory": Code.InsufficientMemory,
    "pods": Code.TooManyPods,
    "ephemeral-storage": Code.InsufficientEphemeralStorage,
}


def filter_constraints(pod: Pod, node_info: NodeInfo) -> FilterFailure | None:
    return next(constraint_failures(pod, node_info), None)


def filter_capacity(
    pod_info: PodInfo, node_info: NodeInfo, *, preempting: bool = False
) -> FilterFailure | None:
    return next(capacity_failures(pod_info, node_info, preempting=preempting), None)


def constraint_failures(pod: Pod, node_info: NodeInfo) -> Iterator[FilterFailure]:
    """Check nodeName, nodeSelector, node affinity, the cordon, and all but start-up taints."""
    spec, node = pod.spec, node_info.node
    if node_info.lost:
        yield FilterFailure(Code.NodeLost)
    if spec.node_name not in ("", node.name):
        yield FilterFailure(Code.NodeNameMismatch, {"node": spec.node_name})
    for key, value in spec.node_selector.items() if spec.node_selector else ():
        if node.metadata.labels.get(key) != value:
            yield FilterFailure(Code.NodeSelectorMismatch, {"key": key, "value": value})
    if spec.affinity and not placement.meets_affinity(spec, node):
        yield FilterFailure(Code.NodeAffinityMismatch)
    for taint in _untolerated(pod, node):
        if taint.key == placement.CORDON.key:
            yield FilterFailure(Code.Unschedulable)
        elif not placement.is_startup_taint(taint.key):
            details = {"key": taint.key, "value": taint.value, "effect": taint.effect}
            yield FilterFailure(Code.UntoleratedTaint, details)


def capacity_failures(
    pod_info: PodInfo, node_info: NodeInfo, *, preempting: bool = False
) -> Iterator[FilterFailure]:
    """Check requests, host ports and pod addresses.

    With `preempting`, the placeholders that the pod can preempt count as gone.
    """
    victims = node_info.victims(pod_info) if preempting and node_info.placeholders else []
    for resource in sorted(node_info.lacking(pod_info, victims), key=_reporting_order):
        free = max(0, node_info.free_without(resource, victims))
        details = {"needed": pod_info.requests[resource], "free": free}
        yield FilterFailure(_code_for(resource, node_info), {"resource": resource, **details})
    for port in pod_info.ports:
        if node_info.is_in_use(port):
            yield FilterFailure(Code.HostPortInUse, {"port": port.host_port})
    # kube-scheduler does not count addresses, so it preempts no pod to free one.
    freed = sum(not each.pod.spec.host_network for each in victims) if victims else 0
    most = None if pod_info.pod.spec.host_network else node_info.addresses
    if most is not None and node_info.addresses_used - freed >= most:
        yield FilterFailure(Code.PodCIDRFull, {"addresses": most})


def filter_ready(pod: Pod, node_info: NodeInfo) -> FilterFailure | None:
    """Check the Ready condition and the start-up taints."""
    node = node_info.node
    ready = find_condition(node.status.conditions, "Ready")
    down = ready and ready.status != "True" and not pod.spec.host_network
    if not down and not any(placement.is_startup_taint(x.key) for x in _untolerated(pod, node)):
        return None
    if node_info.uses_pod_cidr and not node.pod_cidrs and not (ready and ready.status == "Unknown"):
        return FilterFailure(Code.NoPodCIDR)
    return FilterFailure(Code.NotReady)


def _untolerated(pod: Pod, node: Node) -> list[taints.Taint]:
    return [
        x for x in placement.taints_of(node) if not taints.tolerates_all([x], pod.spec.tolerations)
    ]


def _reporting_order(resource: str) -> tuple[int, str]:
    return (_REPORTING_ORDER.index(resource) if resource in _REPORTING_ORDER else -1), resource


def _code_for(resource: str, node_info: NodeInfo) -> Code:
    if resource in _INSUFFICIENT:
        return _INSUFFICIENT[resource]
    has_some = node_info.allocatable.get(resource)
    if resource.startswith("hugepages-"):
        return Code.InsufficientHugePages if has_some else Code.NoHugePages
    return Code.InsufficientResource if has_some else Code.NoSuchResource
