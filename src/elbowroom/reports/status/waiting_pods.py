"""Lists the pods that wait for a node, each with the cause that `why` gives for it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from elbowroom.autoscaling.model import pending_pods
from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.autoscaling.model.pending_pods import PendingPods
from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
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
    """Report the pods that kube-scheduler has refused, and those that a wall will stop."""
    if snapshot.why_unlisted(ALL_PODS):
        return None
    simulation = PendingPods(snapshot)
    answers = ((pod, simulation.answer(pod)) for pod in _without_node(snapshot))
    causes = by_cause((pod, found) for pod, found in answers if found.wall or pod.unschedulable)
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


def by_cause(answers: Iterable[tuple[Pod, Answer]]) -> list[WaitingCause]:
    pods: dict[tuple[Wall | None, str, str, str], list[str]] = defaultdict(list)
    for pod, found in answers:
        pods[found.wall, found.code, found.reason, found.fix].append(pod.key)
    causes = [WaitingCause(*cause, sorted(keys)) for cause, keys in pods.items()]
    return sorted(causes, key=lambda each: (-len(each.pods), each.pods[0]))
