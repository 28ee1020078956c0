"""The pods that the scheduler cannot place, and the wall that it blames for each."""

import re
from collections import Counter
from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.resource import Query
from elbowroom.scheduling.pods import is_pending, is_placeholder

QUERIES: tuple[Query[Any], ...] = (ALL_PODS,)

_EXAMPLES = 3
_SIGNS: dict[Wall, re.Pattern[str]] = {
    "cpu": re.compile(r"(\d{1,9}) Insufficient cpu\b"),
    "memory": re.compile(r"(\d{1,9}) Insufficient memory\b"),
    "pods": re.compile(r"(\d{1,9}) Too many pods"),
    "disk": re.compile(r"(\d{1,9}) node\(s\) did not have enough free storage"),
}
_RULES = re.compile(r"untolerated taint|affinity|topology spread|were unschedulable|free ports")
# What no wall of ours explains, though nodes that the rules exclude are listed beside it.
_OTHER_SHORTAGE = re.compile(r"Insufficient |persistent volumes|volume count")


class WaitingPods(msgspec.Struct):
    # Placeholders apart.
    count: int
    # How many of them each wall stops, the commonest first.
    walls: dict[Wall, int]
    examples: list[str]


def report(snapshot: Snapshot) -> WaitingPods | None:
    if not snapshot.saw_all(ALL_PODS):
        return None
    messages = sorted(
        (pod.key, refusal.message)
        for pod in snapshot[ALL_PODS]
        if is_pending(pod) and (refusal := pod.refusal) and not is_placeholder(pod, snapshot.trust)
    )
    walls = Counter(filter(None, (wall_in(message) for _, message in messages)))
    examples = [key for key, _ in messages[:_EXAMPLES]]
    return WaitingPods(len(messages), dict(walls.most_common()), examples)


def wall_in(message: str) -> Wall | None:
    """A shortage outranks the rules: every cluster has nodes that are not meant for the pod."""
    verdict = message.partition("preemption:")[0]
    short = {
        wall: int(found[1]) for wall, sign in _SIGNS.items() if (found := sign.search(verdict))
    }
    if "disk" in short:
        # The scheduler asks this last, so those nodes lack nothing else.
        return "disk"
    if short:
        return max(short, key=short.__getitem__)
    if "no nodes available" in verdict:
        return "nodes"
    return "placement" if _RULES.search(verdict) and not _OTHER_SHORTAGE.search(verdict) else None
