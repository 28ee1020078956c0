"""Finds nodes that fewer or cheaper nodes of another group can replace."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.autoscaling.model.consolidation import search
from elbowroom.autoscaling.model.consolidation.candidates import Candidate, Prices, hourly_cost
from elbowroom.autoscaling.model.consolidation.packing import RESOURCES
from elbowroom.autoscaling.model.consolidation.search import Room, Search
from elbowroom.autoscaling.model.groups import is_busy
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.scheduling.node_info import NodeInfo

# The least share of the old nodes' price that a replacement saves.
_LEAST_SAVING = 0.1
_MOST_NEW_NODES, _MOST_OLD_NODES = 8, 50
# The placements that are spent on all replacements of one plan.
_EFFORT = 6000


@dataclass
class Replacement:
    nodes: list[Candidate]
    group: NodeGroup
    added: list[NodeInfo]


@dataclass
class _Option:
    group: NodeGroup
    count: int
    order: list[Candidate]


class Replacer:
    def __init__(self, simulator: ScaleUpSimulator, search: Search, prices: Prices) -> None:
        self._simulator, self._search, self._prices = simulator, search, prices
        self._added: dict[str, int] = {}
        self._spent = 0

    def next(self, room: Room, pool: Sequence[Candidate]) -> tuple[Replacement, Room] | None:
        """Apply the best replacement to the scheduler. Return it with the room that is left."""
        best, most, packer = None, 0.0, self._search.packer
        for option in self._options(room, pool):
            if self._spent > _EFFORT or self._search.stopped_early:
                self._search.stopped_early = True
                break
            began = packer.effort
            with packer.scheduler.trial():
                gain = self._gain(self._apply(room, option)[0])
            self._spent += packer.effort - began
            if gain > most + 1e-9:
                best, most = option, gain
        if best is None:
            return None
        with packer.scheduler.trial() as trial:
            replacement, left = self._apply(room, best)
            if not self._gain(replacement):
                return None
            trial.commit()
        self._added[best.group.name] = self._added.get(best.group.name, 0) + best.count
        for _ in range(best.count):
            self._simulator.limits.add(best.group)
        return replacement, left

    def _options(self, room: Room, pool: Sequence[Candidate]) -> Iterator[_Option]:
        taken, by_group = set(room.taken), []
        for group in self._simulator.growing:
            # A group whose VMs have failed lately would make the same plan fail again and again.
            if is_busy(group) or group.status.last_failure:
                continue
            # Prices and sizes are not compared, or groups could replace each other in a circle.
            is_priced = hourly_cost(group) is not None
            others = [
                each
                for each in pool
                if each not in taken
                and each.group
                and each.group.name != group.name
                and (hourly_cost(each.group) is not None) == is_priced
            ]
            left = self._simulator.limits.remaining_in(group).count if others else 0
            orders = (self._first_of(room, each) for each in search.orders(others)[:3])
            unique = [list(each) for each in dict.fromkeys(orders) if each]
            by_group.append((group, _MOST_NEW_NODES if left is None else left, unique))
        for count in range(1, _MOST_NEW_NODES + 1):
            for group, most, unique in by_group:
                yield from (_Option(group, count, order) for order in unique if count <= most)

    def _first_of(self, room: Room, order: Sequence[Candidate]) -> tuple[Candidate, ...]:
        able = (x for x in order if not room.is_at_minimum(x) and self._search.may_go(x))
        return tuple(itertools.islice(able, _MOST_OLD_NODES))

    def _apply(self, room: Room, option: _Option) -> tuple[Replacement, Room]:
        group, more, added = option.group, room.copy(), []
        template = self._simulator.limits.templates[group.name]
        pod_cidrs = self._simulator.limits.next_node(group).pod_cidrs
        for index in range(option.count):
            number = self._added.get(group.name, 0) + index + 1
            node = template.named(f"{group.name} (new {number})")
            node.spec.pod_cidrs = pod_cidrs
            added.append(self._simulator.install(template, node, group.name))
            more.free.update({name: added[-1].free[name] for name in RESOURCES})
        old = sum(each.price for each in option.order)
        if self._prices.of(added[0], group) * option.count < old:
            more = self._search.greedy(more, option.order)
        return Replacement(more.taken[len(room.taken) :], group, added), more

    def _gain(self, replacement: Replacement) -> float:
        """Return the saving for each new node, or zero if it does not justify the disruption."""
        nodes, count = replacement.nodes, len(replacement.added)
        old = sum(each.price for each in nodes)
        saving = old - self._prices.of(replacement.added[0], replacement.group) * count
        if not nodes or saving < (_LEAST_SAVING - 1e-9) * old:
            return 0
        justified = saving / old * len(nodes) * self._search.justified
        return saving / count if sum(each.disruption for each in nodes) <= justified else 0
