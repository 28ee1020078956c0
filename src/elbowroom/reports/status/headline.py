"""The sentence that names the next wall.

A wall that has been hit comes first, then the one that the history says is soonest, then the one
that stops new nodes, and last the one that is most used up.
"""

from dataclasses import dataclass
from typing import NamedTuple

from elbowroom.cluster import walls, wording
from elbowroom.cluster.walls import Wall
from elbowroom.reports.status.addresses import AddressReport
from elbowroom.reports.status.disks import THIN_SUFFIX
from elbowroom.reports.status.gauges import Gauge
from elbowroom.reports.status.more_nodes import MoreNodes
from elbowroom.reports.status.node_groups import NodeGroupReport
from elbowroom.reports.status.waiting_pods import WaitingPods

# A month of history says little about what lies further off.
HORIZON_DAYS = 365
NEARLY_FULL = 0.85
_COMPUTE = ("cpu", "memory", "pods")


class Headline(NamedTuple):
    sentence: str
    wall: Wall | None = None
    reached: bool = False
    days_left: int | None = None


@dataclass(frozen=True)
class HeadlineInput:
    nodes: int | None
    addresses: AddressReport
    waiting: WaitingPods | None
    gauges: list[Gauge]
    more: MoreNodes
    groups: list[NodeGroupReport]
    more_by_group: dict[str, MoreNodes]

    @property
    def scaling(self) -> list[MoreNodes]:
        return [self.more_by_group[each.name] for each in self.groups if each.scaled_by]

    @property
    def pressing(self) -> list[Gauge]:
        """Compute is no wall while a group that scales can still buy more."""
        elastic = any(each.count != 0 for each in self.scaling)
        return [x for x in self.gauges if x.used and not (elastic and x.wall in _COMPUTE)]


def of(facts: HeadlineInput) -> Headline:
    cases = (_nodes_wait, _pods_wait, _no_more_nodes, _used_up, _soonest, _more_nodes, _fullest)
    found = next(filter(None, (case(facts) for case in cases)), None) or _unknown(facts)
    return found._replace(sentence=f"{found.sentence[0].upper()}{found.sentence[1:]}.")


def _nodes_wait(facts: HeadlineInput) -> Headline | None:
    report = facts.addresses
    count = len(report.waiting_reasons) if report.blocked_nodes is None else report.blocked_nodes
    if not count:
        return None
    waiting = _wait(count, "node")
    if report.blocked_nodes is None:
        sentence = f"{waiting} for pod addresses, and no range is known to have any"
    elif report.free_blocks == 0 and any(each.ready for each in report.ranges):
        sentence = f"pod addresses have run out: {waiting} for a podCIDR"
    else:
        sentence = f"{waiting} for pod addresses that no range can allocate"
    return Headline(sentence, "addresses", reached=True)


def _pods_wait(facts: HeadlineInput) -> Headline | None:
    """Pods that only their own rules keep waiting say nothing of the cluster's room."""
    counts = facts.waiting.walls if facts.waiting else {}
    wall = next((each for each in counts if each != "placement"), None)
    if wall is None:
        return None
    sentence = f"{_wait(counts[wall], 'pod')} for {walls.NAMES[wall]}"
    if facts.waiting and (others := facts.waiting.count - counts[wall]):
        sentence += f" ({others:,} more for other reasons)"
    if facts.more.count == 0:
        sentence += f", and {_fit(facts.more)}: {_stop(facts, facts.more, now=True)}"
        return Headline(sentence, facts.more.wall, reached=True)
    if facts.scaling and not any(each.count != 0 for each in facts.scaling):
        stuck = facts.scaling[0]
        sentence += f", and no NodeGroup can scale up: {_stop(facts, stuck, now=True)}"
        return Headline(sentence, stuck.wall, reached=True)
    return Headline(sentence + _aside(facts.more), wall, reached=True)


def _no_more_nodes(facts: HeadlineInput) -> Headline | None:
    if facts.more.count != 0:
        return None
    sentence = f"{_fit(facts.more)}: {_stop(facts, facts.more, now=True)}"
    return Headline(sentence, facts.more.wall, reached=True)


def _used_up(facts: HeadlineInput) -> Headline | None:
    for gauge in facts.pressing:
        if gauge.free == 0 and gauge.wall not in ("addresses", "nodes"):
            sentence = f"{_subject(gauge)} {_verb(gauge, 'has', 'have')} run out"
            return Headline(sentence + _aside(facts.more), gauge.wall, reached=True)
    return None


def _soonest(facts: HeadlineInput) -> Headline | None:
    dated = [(x.days_left, x) for x in facts.pressing if x.days_left is not None and x.free]
    days, gauge = min(dated, key=lambda pair: pair[0], default=(0, None))
    if gauge is None or days > HORIZON_DAYS:
        return None
    when = f"in about {wording.counted(days, 'day')}" if days else "within a day"
    if gauge.wall in ("addresses", "nodes") and gauge.free == facts.more.count:
        sentence = f"{_fit(facts.more)} before {_stop(facts, facts.more)}, {when}"
        return Headline(sentence, facts.more.wall, days_left=days)
    ends = "reaches its limit" if gauge.wall == "nodes" else f"{_verb(gauge, 'runs', 'run')} out"
    sentence = f"{_subject(gauge)} {ends} {when}{_aside(facts.more)}"
    return Headline(sentence, gauge.wall, days_left=days)


def _more_nodes(facts: HeadlineInput) -> Headline | None:
    if facts.more.count is None:
        return None
    others = [each for each in facts.pressing if each.wall not in ("addresses", "nodes")]
    fullest = max(others, key=lambda each: each.share or 0, default=None)
    stopping = [each for each in facts.gauges if each.wall == facts.more.wall]
    spent = max((each.share or 0 for each in stopping), default=0)
    if fullest and (fullest.share or 0) >= max(NEARLY_FULL, spent):
        return Headline(_nearest(fullest) + _aside(facts.more), fullest.wall)
    return Headline(f"{_fit(facts.more)} before {_stop(facts, facts.more)}", facts.more.wall)


def _fullest(facts: HeadlineInput) -> Headline | None:
    gauge = max(facts.pressing, key=lambda each: each.share or 0, default=None)
    if gauge is None or not gauge.share:
        return None
    return Headline(f"{_nearest(gauge)}; how many more nodes fit is unknown", gauge.wall)


def _unknown(facts: HeadlineInput) -> Headline:
    if facts.nodes is None:
        return Headline("the next wall is unknown, because the nodes cannot be read")
    if facts.nodes == 0:
        return Headline("there are no nodes, and how many would fit is unknown")
    return Headline("the next wall is unknown: nothing is in use, and no node limit is known")


def _nearest(gauge: Gauge) -> str:
    share = wording.percent(gauge.share or 0)
    return f"{_subject(gauge)} {_verb(gauge, 'is', 'are')} the next wall, at {share} used"


def _wait(count: int, noun: str) -> str:
    return f"{wording.counted(count, noun)} {'waits' if count == 1 else 'wait'}"


def _fit(more: MoreNodes) -> str:
    like = f" like {more.like}" if more.like else ""
    if more.count == 1:
        return f"1 more node{like} fits"
    return f"{wording.number(more.count) if more.count else 'no'} more nodes{like} fit"


def _aside(more: MoreNodes) -> str:
    return f"; {_fit(more)}" if more.count else ""


def _stop(facts: HeadlineInput, more: MoreNodes, *, now: bool = False) -> str:
    if more.wall == "nodes":
        capped = [name for name, each in facts.more_by_group.items() if each.wall == "nodes"]
        if len(capped) > 1:
            return f"the NodeGroups {'are at' if now else 'reach'} their maximum"
        return f"NodeGroup {capped[0]} {'is at' if now else 'reaches'} its maximum"
    if not more.node_addresses and not any(each.ready for each in facts.addresses.ranges):
        return "no range allocates pod addresses"
    return f"{'node' if more.node_addresses else 'pod'} addresses {'have ' if now else ''}run out"


def _subject(gauge: Gauge) -> str:
    if gauge.name is None:
        return walls.NAMES[gauge.wall]
    if gauge.name.endswith(THIN_SUFFIX):
        return f"the physical space of thin pool {gauge.name.removesuffix(THIN_SUFFIX)}"
    return f"{'disk pool' if gauge.wall == 'disk' else 'NodeGroup'} {gauge.short_name}"


def _verb(gauge: Gauge, singular: str, plural: str) -> str:
    return plural if gauge.wall in ("addresses", "pods") else singular
