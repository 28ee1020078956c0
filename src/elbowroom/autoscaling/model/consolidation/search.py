"""Searches for the set of nodes whose removal saves the most for the disruption.

A greedy pass tries each node in turn and skips those that fail. While effort is left, the search
tries other orders, packs the whole set anew with one more node, and exchanges nodes of the set.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from elbowroom.autoscaling.model.consolidation.candidates import Candidate
from elbowroom.autoscaling.model.consolidation.packing import RESOURCES, Packer, set_of
from elbowroom.autoscaling.model.spare_disks import SpareDisks
from elbowroom.scheduling.node_index import NodeSet

# The placements that are spent on improving the first result.
_EFFORT_TO_IMPROVE = 6000


@dataclass
class Room:
    """What is left for further removals. The scheduler's trials do not undo it, so it is copied."""

    # By resource, what is free on the nodes that take pods.
    free: Counter[str]
    # By group, how many nodes it has above its minimum.
    above_minimum: dict[str, int]
    disks: SpareDisks
    # The nodes that have been removed.
    closed: NodeSet = 0
    taken: list[Candidate] = field(default_factory=list)

    def copy(self) -> "Room":
        disks, groups = self.disks.copy(), dict(self.above_minimum)
        return Room(Counter(self.free), groups, disks, self.closed, list(self.taken))

    def lacks(self, candidate: Candidate) -> str | None:
        """Return a resource of which the other nodes have too little in all."""
        return next((name for name in RESOURCES if self.free[name] < candidate.room[name]), None)

    def is_at_minimum(self, candidate: Candidate) -> bool:
        return bool(candidate.group and self.above_minimum.get(candidate.group.name, 1) <= 0)

    def allows(self, candidate: Candidate) -> bool:
        if self.lacks(candidate) or self.is_at_minimum(candidate):
            return False
        return not self.disks.needs(candidate.name)

    def take(self, candidate: Candidate) -> None:
        self.free.subtract(candidate.room)
        if candidate.group and candidate.group.name in self.above_minimum:
            self.above_minimum[candidate.group.name] -= 1
        self.disks.try_release(candidate.name)
        self.closed |= 1 << candidate.node_info.slot
        self.taken.append(candidate)


# Changes the scheduler, and returns the room that is left. It gives the same result each time.
_Attempt = Callable[[], Room | None]


@dataclass
class Search:
    packer: Packer
    # Whether nothing but a lack of room keeps the node. It is asked as late as possible.
    may_go: Callable[[Candidate], bool]
    # The disruption that one node's saving justifies.
    justified: float
    # At this `packer.effort`, a greedy pass stops.
    most_effort: float = math.inf
    stopped_early: bool = False

    def best(self, room: Room, candidates: Sequence[Candidate]) -> Room:
        """Remove the best set that is found from the scheduler, and return the room left."""
        first, *others = orders(candidates)
        scheduler, began = self.packer.scheduler, self.packer.effort
        value_of = functools.partial(self._value, sum(x.price for x in first) / max(len(first), 1))
        chosen: _Attempt = functools.partial(self.greedy, room, first)
        with scheduler.trial() as trial:
            best = self.greedy(room, first)
            if self.stopped_early or self.packer.effort - began > _EFFORT_TO_IMPROVE / 3:
                trial.commit()
                return best

        def attempts() -> Iterator[_Attempt]:
            yield from (functools.partial(self.greedy, room, each) for each in others)
            for extra in first:
                if extra not in best.taken and best.allows(extra) and self.may_go(extra):
                    nodes = [*best.taken[len(room.taken) :], extra]
                    yield functools.partial(self._together, room, nodes)
            for kept in reversed([x for x in best.taken[len(room.taken) :] if x.disruption]):
                order = dict.fromkeys((*best.taken[len(room.taken) :], *first))
                yield functools.partial(self.greedy, room, [x for x in order if x is not kept])

        for attempt in attempts():
            if self.packer.effort - began > _EFFORT_TO_IMPROVE:
                break
            with scheduler.trial():
                found = attempt()
            if found and value_of(found) > value_of(best) + 1e-9:
                best, chosen = found, attempt
        return chosen() or room

    def greedy(self, room: Room, order: Sequence[Candidate]) -> Room:
        """Remove each node whose pods fit. Keep the pods off the nodes that may follow."""
        packer, room, likely = self.packer, room.copy(), self._likely(room, order)
        packer.restart_sampling()
        packer.effort += 1 + len(order) // 20
        for each in order:
            if not room.allows(each):
                continue
            if packer.effort > self.most_effort:
                self.stopped_early = True
                break
            if not self.may_go(each):
                continue
            own = 1 << each.node_info.slot
            likely &= ~own
            with packer.scheduler.trial() as trial:
                if not packer.move(packer.leaving([each.node_info]), room.closed | own, likely):
                    trial.commit()
                    room.take(each)
        return room

    def _likely(self, room: Room, order: Sequence[Candidate]) -> NodeSet:
        """Return the first nodes of the order that could go if pods could be split at will."""
        room, effort = room.copy(), float(self.packer.effort)
        for each in order:
            if effort <= self.most_effort and room.allows(each) and self.may_go(each):
                room.take(each)
                effort += each.pods
        return room.closed

    def _together(self, room: Room, nodes: Sequence[Candidate]) -> Room | None:
        """Remove all these nodes or none, with the largest pods of all of them first."""
        room, node_infos = room.copy(), [each.node_info for each in nodes]
        self.packer.restart_sampling()
        if self.packer.move(self.packer.leaving(node_infos), room.closed | set_of(node_infos)):
            return None
        for each in nodes:
            room.take(each)
        return room

    def _value(self, mean_price: float, room: Room) -> float:
        """Return the saving less the disruption, in pods. Any removal is worth something."""
        worth = (max(x.price / mean_price, 1) * self.justified for x in room.taken)
        return sum(worth) + len(room.taken) - sum(x.disruption * x.bias for x in room.taken)


def orders(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Return the orders in which to try the nodes, the most promising first."""
    disruption = sum(each.disruption for each in candidates) or 1
    load = sum(each.load for each in candidates) or 1
    keys: list[Callable[[Candidate], tuple[float, ...]]] = [
        lambda x: ((x.disruption / disruption + x.load / load) * x.bias / x.price, -x.price),
        lambda x: (x.disruption / x.price, x.load),
        lambda x: (x.load, x.disruption),
        lambda x: (-x.price, x.disruption),
        # Many small pods fill the gaps that a few large ones do not.
        lambda x: (x.load / max(x.pods, 1), x.disruption),
    ]
    return [list(x) for x in dict.fromkeys(tuple(sorted(candidates, key=key)) for key in keys)]
