"""Summarizes why no node takes a pod, as kube-scheduler's FailedScheduling message does."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from elbowroom.cluster import wording
from elbowroom.cluster.walls import Blocker, Wall
from elbowroom.scheduling.failures import Code, FilterFailure

_MOST_REASONS = 3
_UNITS: dict[Code, Callable[[int], str]] = {
    Code.InsufficientCPU: wording.cores,
    Code.InsufficientMemory: wording.size,
    Code.InsufficientEphemeralStorage: wording.size,
    Code.InsufficientHugePages: wording.size,
    Code.InsufficientResource: wording.number,
}


def summarize(failures: Iterable[FilterFailure | None], *, figures: bool = False) -> Blocker:
    """Count the nodes by reason. The wall is that of the nodes with the highest rank.

    `figures` adds the request and the most that is free. Leave it off for Events and conditions,
    whose text would otherwise change with every pod.
    """
    by_reason: dict[Blocker, list[FilterFailure]] = defaultdict(list)
    for failure in filter(None, failures):
        by_reason[failure.blocker].append(failure)
    if not by_reason:
        return Blocker("nodes", "there is no node")
    ranked = sorted(by_reason, key=lambda x: (-x.rank, -len(by_reason[x]), x.reason))
    by_wall: Counter[Wall] = Counter()
    for each in ranked:
        by_wall[each.wall] += len(by_reason[each]) if each.rank == ranked[0].rank else 0
    reasons = [
        _counted(len(by_reason[each]), each.reason) + (_figures(by_reason[each]) if figures else "")
        for each in ranked[:_MOST_REASONS]
    ]
    if rest := sum(len(by_reason[each]) for each in ranked[_MOST_REASONS:]):
        reasons.append(_counted(rest, "has another reason"))
    return Blocker(by_wall.most_common(1)[0][0], ", ".join(reasons))


def _figures(failures: list[FilterFailure]) -> str:
    if (shown := _UNITS.get(failures[0].code)) is None:
        return ""
    needed, free = (max(int(x.details[key]) for x in failures) for key in ("needed", "free"))
    return f" (the pod requests {shown(needed)}, and at most {shown(free)} is free)"


def _counted(nodes: int, reason: str) -> str:
    if nodes == 1:
        return f"1 node {reason}"
    verb, _, rest = reason.partition(" ")
    plural = {"has": "have", "is": "are", "lacks": "lack"}.get(verb, verb)
    return f"{nodes:,} nodes {plural} {rest}"
