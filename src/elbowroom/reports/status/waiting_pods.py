"""Counts the Pending pods by wall, from kube-scheduler's own PodScheduled message.

This reports what the real scheduler said, and does not decide whether a pod fits. Simulating that
with `ClusterScheduler` would make `status` and the operator's monitor read every PVC and Namespace
too, and index every pod.
"""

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
_SHORTAGES: dict[Wall, re.Pattern[str]] = {
    "cpu": re.compile(r"(\d{1,9}) Insufficient cpu\b"),
    "memory": re.compile(r"(\d{1,9}) Insufficient memory\b"),
    "pods": re.compile(r"(\d{1,9}) Too many pods"),
    "disk": re.compile(r"(\d{1,9}) node\(s\) did not have enough free storage"),
}
_RULES = re.compile(r"untolerated taint|affinity|topology spread|were unschedulable|free ports")
# Shortages that no wall covers. The message may list placement rules too, which are not the cause.
_OTHER_SHORTAGE = re.compile(r"Insufficient |persistent volumes|volume count")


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
    if not snapshot.is_complete(ALL_PODS):
        return None
    messages = sorted(
        (pod.key, status.message)
        for pod in snapshot[ALL_PODS]
        if is_pending(pod)
        and (status := pod.unschedulable_condition)
        and not is_placeholder(pod, snapshot.trust)
    )
    walls = Counter(filter(None, (wall_in(message) for _, message in messages)))
    examples = [key for key, _ in messages[:_EXAMPLES]]
    return WaitingPods(len(messages), dict(walls.most_common()), examples)


def wall_in(message: str) -> Wall | None:
    """Return the message's wall. A shortage outranks placement rules, which most messages list."""
    text = message.partition("preemption:")[0]
    short = {wall: int(found[1]) for wall, x in _SHORTAGES.items() if (found := x.search(text))}
    if "disk" in short:
        # The scheduler checks storage last, so those nodes lack nothing else.
        return "disk"
    if short:
        return max(short, key=short.__getitem__)
    if "no nodes available" in text:
        return "nodes"
    return "placement" if _RULES.search(text) and not _OTHER_SHORTAGE.search(text) else None
