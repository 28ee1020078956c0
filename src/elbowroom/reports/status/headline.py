"""Writes the first sentence of `status`, which names the next wall.

In order of priority: a wall that has been hit, the one that the history predicts soonest, the one
that stops new nodes, and the one with the highest share used.
"""

from dataclasses import dataclass
from typing import NamedTuple

from elbowroom.cluster import walls, wording
from elbowroom.cluster.walls import COMPUTE, Wall
from elbowroom.ipam.model.address_capacity import REJECTED_SETTING
from elbowroom.reports.status.addresses import AddressReport
from elbowroom.reports.status.disks import THIN_SUFFIX
from elbowroom.reports.status.gauges import Gauge
from elbowroom.reports.status.more_nodes import MoreNodes
from elbowroom.reports.status.node_groups import NodeGroupReport
from elbowroom.reports.status.waiting_pods import WaitingPods

# A month of history cannot support a longer forecast.
HORIZON_DAYS = 365
NEARLY_FULL = 0.85
# No amount of capacity helps the pods behind these.
_NO_SHORTAGE = ("placement", "volumes", "quota")
_AWAITED = walls.NAMES | {"placement": "a matching node", "nodes": "a new node"}
_MOST_WALLS = 3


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
    def limiting(self) -> list[Gauge]:
        """The gauges in use. Compute is left out while a NodeGroup can still scale up."""
        elastic = any(each.count != 0 for each in self.scaling)
        in_use = (x for x in self.gauges if x.used and not (elastic and x.wall in COMPUTE))
        # Every cluster has a Service, so a small share of that range tells nothing.
        return [
            x
            for x in in_use
            if x.wall != "services" or x.days_left is not None or (x.share or 0) >= NEARLY_FULL
        ]


def of(state: HeadlineInput) -> Headline:
    cases = (_nodes_wait, _no_more_nodes, _used_up, _soonest, _more_nodes, _fullest)
    found = None if _nodes_wait(state) else _pods_wait(state)
    if found is None:
        found = next(filter(None, (case(state) for case in cases)), None) or _unknown(state)
        if state.waiting and state.waiting.count:
            found = found._replace(sentence=f"{found.sentence}; {_who_waits(state.waiting)}")
    return found._replace(sentence=f"{found.sentence[0].upper()}{found.sentence[1:]}.")


def _who_waits(waiting: WaitingPods) -> str:
    """Count all the pending pods, and those of the commonest walls."""
    counts = {_AWAITED[x]: count for x, count in list(waiting.walls.items())[:_MOST_WALLS]}
    sentence = _wait(waiting.count, "pod")
    if not counts or list(counts.values()) == [waiting.count]:
        return f"{sentence} for {next(iter(counts))}" if counts else sentence
    if rest := waiting.count - sum(counts.values()):
        counts["another reason" if rest == 1 else "other reasons"] = rest
    return f"{sentence} ({', '.join(f'{count:,} for {x}' for x, count in counts.items())})"


def _nodes_wait(state: HeadlineInput) -> Headline | None:
    report = state.addresses
    count = len(report.waiting_reasons) if report.blocked_nodes is None else report.blocked_nodes
    if not count:
        return None
    waiting = _wait(count, "node")
    if report.blocked_nodes is None:
        sentence = f"{waiting} for pod addresses, and no range is known to have any"
    elif report.figures[1] == 0 and any(each.ready for each in report.ranges):
        sentence = f"pod addresses have run out: {waiting} for {report.awaited}"
    else:
        sentence = f"{waiting} for pod addresses that no range can allocate"
    return Headline(sentence, "addresses", reached=True)


def _pods_wait(state: HeadlineInput) -> Headline | None:
    """Name the shortage that stops most pending pods."""
    counts = state.waiting.walls if state.waiting else {}
    wall = next((each for each in counts if each not in _NO_SHORTAGE), None)
    if wall is None or state.waiting is None:
        return None
    sentence = _who_waits(state.waiting)
    if state.more.count == 0:
        sentence += f", and {_fit(state.more)}: {_node_limit(state, state.more, now=True)}"
        return Headline(sentence, state.more.wall, reached=True)
    if state.scaling and not any(each.count != 0 for each in state.scaling):
        stuck = state.scaling[0]
        sentence += f", and no NodeGroup can scale up: {_node_limit(state, stuck, now=True)}"
        return Headline(sentence, stuck.wall, reached=True)
    if wall == "nodes" and (full := _at_maximum(state)):
        verb = "is at its" if len(full) == 1 else "are at their"
        return Headline(f"{sentence}; {_groups(full)} {verb} maximum", wall, reached=True)
    return Headline(sentence + _more_nodes_suffix(state.more), wall, reached=True)


def _no_more_nodes(state: HeadlineInput) -> Headline | None:
    if state.more.count != 0:
        return None
    sentence = f"{_fit(state.more)}: {_node_limit(state, state.more, now=True)}"
    return Headline(sentence, state.more.wall, reached=True)


def _used_up(state: HeadlineInput) -> Headline | None:
    for gauge in state.limiting:
        if gauge.free == 0 and gauge.wall not in ("addresses", "nodes"):
            sentence = f"{_subject(gauge)} {_verb(gauge, 'has', 'have')} run out"
            if gauge.unavailable and any(gauge.unavailable.by_state.values()):
                sentence += " on the nodes that accept any pod"
            return Headline(sentence + _more_nodes_suffix(state.more), gauge.wall, reached=True)
    return None


def _soonest(state: HeadlineInput) -> Headline | None:
    dated = [(x.days_left, x) for x in state.limiting if x.days_left is not None and x.free]
    days, gauge = min(dated, key=lambda pair: pair[0], default=(0, None))
    if gauge is None or days > HORIZON_DAYS:
        return None
    when = f"in about {wording.counted(days, 'day')}" if days else "within a day"
    if gauge.wall in ("addresses", "nodes") and gauge.free == state.more.count:
        sentence = f"{_fit(state.more)} before {_node_limit(state, state.more)}, {when}"
        return Headline(sentence, state.more.wall, days_left=days)
    ends = "reaches its limit" if gauge.wall == "nodes" else f"{_verb(gauge, 'runs', 'run')} out"
    sentence = f"{_subject(gauge)} {ends} {when}{_more_nodes_suffix(state.more)}"
    return Headline(sentence, gauge.wall, days_left=days)


def _more_nodes(state: HeadlineInput) -> Headline | None:
    if state.more.count is None:
        return None
    others = [each for each in state.limiting if each.wall not in ("addresses", "nodes")]
    fullest = max(others, key=lambda each: each.share or 0, default=None)
    stopping = [each for each in state.gauges if each.wall == state.more.wall]
    share = max((each.share or 0 for each in stopping), default=0)
    if fullest and (fullest.share or 0) >= max(NEARLY_FULL, share):
        return Headline(_share_used(fullest) + _more_nodes_suffix(state.more), fullest.wall)
    return Headline(f"{_fit(state.more)} before {_node_limit(state, state.more)}", state.more.wall)


def _fullest(state: HeadlineInput) -> Headline | None:
    gauge = max(state.limiting, key=lambda each: each.share or 0, default=None)
    if gauge is None or not gauge.share:
        return None
    return Headline(f"{_share_used(gauge)}; how many more nodes fit is unknown", gauge.wall)


def _unknown(state: HeadlineInput) -> Headline:
    if state.nodes is None:
        return Headline("the next wall is unknown, because the nodes are unknown")
    if state.nodes == 0:
        return Headline("there are no nodes, and how many would fit is unknown")
    if any(each.wall in COMPUTE and each.used is None for each in state.gauges):
        return Headline("the next wall is unknown: neither what pods use nor a node limit is known")
    return Headline("the next wall is unknown: nothing is in use, and no node limit is known")


def _share_used(gauge: Gauge) -> str:
    share = wording.percent(gauge.share or 0)
    return f"{_subject(gauge)} {_verb(gauge, 'is', 'are')} the next wall, at {share} used"


def _wait(count: int, noun: str) -> str:
    return f"{wording.counted(count, noun)} {'waits' if count == 1 else 'wait'}"


def _fit(more: MoreNodes) -> str:
    like = f" like {more.like}" if more.like else ""
    if more.groups:
        like = f" in {_groups(more.groups)}"
    most = "at most " * more.at_most
    if more.count == 1:
        return f"{most}1 more node{like} fits"
    return f"{most}{wording.number(more.count) if more.count else 'no'} more nodes{like} fit"


def _groups(names: list[str]) -> str:
    return f"NodeGroup{'s' * (len(names) > 1)} {wording.listed(names, 3)}"


def _at_maximum(state: HeadlineInput) -> list[str]:
    return [x for x, more in state.more_by_group.items() if (more.count, more.wall) == (0, "nodes")]


def _more_nodes_suffix(more: MoreNodes) -> str:
    return f"; {_fit(more)}" if more.count else ""


def _node_limit(state: HeadlineInput, more: MoreNodes, *, now: bool = False) -> str:
    if more.wall == "nodes":
        capped = [name for name, each in state.more_by_group.items() if each.wall == "nodes"]
        if more.groups:
            return f"{'they reach their' if len(more.groups) > 1 else 'it reaches its'} maximum"
        if len(capped) > 1:
            return f"the NodeGroups {'are at' if now else 'reach'} their maximum"
        return f"NodeGroup {capped[0]} {'is at' if now else 'reaches'} its maximum"
    if any(each.state == REJECTED_SETTING for each in state.addresses.ranges):
        return "a network component rejects its settings"
    if not more.node_addresses and not any(each.ready for each in state.addresses.ranges):
        return "no range allocates pod addresses"
    return f"{'node' if more.node_addresses else 'pod'} addresses {'have ' if now else ''}run out"


def _subject(gauge: Gauge) -> str:
    if gauge.name is None:
        return walls.NAMES[gauge.wall]
    if gauge.name.endswith(THIN_SUFFIX):
        return f"the physical space of thin pool {gauge.name.removesuffix(THIN_SUFFIX)}"
    return f"{'disk pool' if gauge.wall == 'disk' else 'NodeGroup'} {gauge.short_name}"


def _verb(gauge: Gauge, singular: str, plural: str) -> str:
    return plural if gauge.wall in ("addresses", "pods", "services") else singular
