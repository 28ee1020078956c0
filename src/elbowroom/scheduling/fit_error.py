"""One wall out of the many reasons for which nodes refuse a pod."""

from collections import Counter
from collections.abc import Iterable

from elbowroom.cluster.walls import Refusal, Wall

_MOST_REASONS = 3


def of_all(refusals: Iterable[Refusal | None]) -> Refusal:
    """The wall is that of the nodes which come nearest to taking the pod."""
    counts = Counter(filter(None, refusals))
    if not counts:
        return Refusal("nodes", "there is no node")
    ranked = sorted(counts, key=lambda each: (-each.nearness, -counts[each], each.reason))
    by_wall: Counter[Wall] = Counter()
    for each in ranked:
        by_wall[each.wall] += counts[each] if each.nearness == ranked[0].nearness else 0
    reasons = [_counted(counts[each], each.reason) for each in ranked[:_MOST_REASONS]]
    if rest := sum(counts[each] for each in ranked[_MOST_REASONS:]):
        reasons.append(_counted(rest, "has another reason"))
    return Refusal(by_wall.most_common(1)[0][0], ", ".join(reasons))


def _counted(nodes: int, reason: str) -> str:
    if nodes == 1:
        return f"1 node {reason}"
    verb, _, rest = reason.partition(" ")
    plural = {"has": "have", "is": "are", "lacks": "lack"}.get(verb, verb)
    return f"{nodes:,} nodes {plural} {rest}"
