"""Lists the pods that wait for a node or an address, each with its cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from elbowroom.autoscaling.model import pending_pods
from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.autoscaling.model.pending_pods import PendingPods
from elbowroom.cluster import components, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
from elbowroom.ipam.model.address_capacity import capacity_of
from elbowroom.ipam.model.pod_ipam.address_filter import code_of
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.scheduling.pods import is_pending, is_placeholder

QUERIES = (*pending_pods.QUERIES, components.COMPONENT_PODS)

_EXAMPLES = 3


class WaitingCause(msgspec.Struct):
    # Null if no wall stops the pods, or if the cause is unknown.
    wall: Wall | None
    # A stable word, such as InsufficientCPU.
    code: str
    reason: str
    # One line. Empty if there is nothing to do.
    fix: str
    # As namespace/name, sorted.
    pods: list[str]


class WaitingPods(msgspec.Struct):
    # Without placeholders.
    count: int
    # How many of them each wall stops, the commonest first.
    walls: dict[Wall, int]
    examples: list[str]
    # Each pod is in exactly one. The commonest first.
    causes: list[WaitingCause] = []


def report(snapshot: Snapshot) -> WaitingPods | None:
    """Report the pods that kube-scheduler has refused, and those that a wall stops."""
    if snapshot.why_unlisted(ALL_PODS):
        return None
    simulation = PendingPods(snapshot)
    answers = ((pod, simulation.answer(pod)) for pod in _without_node(snapshot))
    refused = ((pod, found) for pod, found in answers if found.wall or pod.unschedulable)
    causes = by_cause((*refused, *_without_address(snapshot)))
    walls = Counter(each.wall for each in causes if each.wall for _ in each.pods)
    keys = sorted(key for each in causes for key in each.pods)
    return WaitingPods(len(keys), dict(walls.most_common()), keys[:_EXAMPLES], causes)


def _without_node(snapshot: Snapshot) -> Iterator[Pod]:
    """A file that was written by hand may give a running pod or a component no nodeName."""
    running = {pod.key for pod in snapshot[components.COMPONENT_PODS]}
    for pod in filter(is_pending, snapshot[ALL_PODS]):
        runs = pod.status.phase == "Running" or pod.key in running
        if (pod.unschedulable or not runs) and not is_placeholder(pod, snapshot.trust):
            yield pod


def _without_address(snapshot: Snapshot) -> Iterator[tuple[Pod, Answer]]:
    """kube-scheduler knows nothing of a CNI's pools, so these pods have a node."""
    starting = [x for x in snapshot[ALL_PODS] if x.status.phase == "Pending" and _lacks_network(x)]
    pods = [pod for pod in starting if not is_placeholder(pod, snapshot.trust)]
    if not (pods and (pools := capacity_of(snapshot).pools)):
        return
    for pod in (each for each in pods if each.spec.node_name in pools.nodes):
        pools.forget(pod)
        shortfall = pools.shortfall(pools.nodes[pod.spec.node_name], pod)
        # A pod that asks for a pool that does not exist says nothing of the cluster's addresses.
        if shortfall and not shortfall.request.problem:
            reason = f"the node has no address for the pod: {pools.cause(shortfall)}"
            fix = wording.sentence(f"{pools.advice(shortfall)}; `elbowroom why POD` prints how")
            yield pod, Answer("addresses", code_of(shortfall).name, reason, fix)


def _lacks_network(pod: Pod) -> bool:
    """Whether the kubelet reports that the pod's sandbox is not set up."""
    false = (each.type for each in pod.status.conditions if each.status == "False")
    return "PodReadyToStartContainers" in false and not (pod.spec.host_network or pod.terminating)


def by_cause(answers: Iterable[tuple[Pod, Answer]]) -> list[WaitingCause]:
    pods: dict[tuple[Wall | None, str, str, str], list[str]] = defaultdict(list)
    for pod, found in answers:
        pods[found.wall, found.code, found.reason, found.fix].append(pod.key)
    causes = [WaitingCause(*cause, sorted(keys)) for cause, keys in pods.items()]
    return sorted(causes, key=lambda each: (-len(each.pods), each.pods[0]))
