"""Counts nodes by failure as kube-scheduler's FailedScheduling message does, and reads that one."""

import re
from collections import Counter
from collections.abc import Iterable

from elbowroom.cluster.walls import Wall
from elbowroom.scheduling.failures import FilterFailure

_MOST_REASONS = 3
_SHORTAGES: dict[Wall, re.Pattern[str]] = {
    "cpu": re.compile(r"(\d{1,9}) Insufficient cpu\b"),
    "memory": re.compile(r"(\d{1,9}) Insufficient memory\b"),
    "pods": re.compile(r"(\d{1,9}) Too many pods"),
    "disk": re.compile(r"(\d{1,9}) node\(s\) did not have enough free storage"),
}
_RULES = re.compile(r"untolerated taint|affinity|topology spread|were unschedulable|free ports")
# Shortages that no wall covers. The message may list placement rules too, which are not the cause.
_OTHER_SHORTAGE = re.compile(r"Insufficient |persistent volumes|volume count")


def by_reason(failures: Iterable[FilterFailure]) -> str:
    """Count one failure of each node: "2 nodes have too little CPU, 1 node is cordoned"."""
    ranked = Counter(each.reason for each in failures).most_common()
    reasons = [counted_nodes(nodes, reason) for reason, nodes in ranked[:_MOST_REASONS]]
    if rest := sum(nodes for _, nodes in ranked[_MOST_REASONS:]):
        reasons.append(counted_nodes(rest, "has another reason"))
    return ", ".join(reasons)


def counted_nodes(nodes: int, reason: str) -> str:
    return f"1 node {reason}" if nodes == 1 else f"{nodes:,} nodes {plural(reason)}"


def plural(reason: str) -> str:
    verb, _, rest = reason.partition(" ")
    verb = {"has": "have", "is": "are", "lacks": "lack"}.get(verb, verb)
    return f"{verb} {rest}"


def wall_in(message: str) -> Wall | None:
    """Return the wall in kube-scheduler's message. A shortage outranks placement rules."""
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
