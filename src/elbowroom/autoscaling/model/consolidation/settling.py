"""Times how long each NodeGroup could have been smaller.

The timers belong to sizes, not to nodes. So pods may come and go, and a group still shrinks to
the largest size that it has needed in the last `settleSeconds`. They are in memory: a restart
resets them, which only makes nodes stay longer.
"""

from collections import Counter
from collections.abc import Iterable

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.autoscaling.model.consolidation import settings
from elbowroom.autoscaling.model.consolidation.planner import Proposal
from elbowroom.autoscaling.model.scale_up_limits import size_of


class Settling:
    def __init__(self) -> None:
        # By group and by size, since when every plan has reached that size.
        self._since: dict[str, dict[int, float]] = {}

    def restart(self) -> None:
        self._since.clear()

    def settled(
        self, groups: Iterable[NodeGroup], shrinking: set[str], proposal: Proposal, now: float
    ) -> tuple[Proposal, list[float]]:
        """Return the part of the proposal that has lasted, and the seconds until more will have.

        The `shrinking` groups were left out of the proposal, and keep their timers.
        """
        leaving = Counter(each.group.name for each in proposal.leaving if each.group)
        before, due, delays = self._since, Counter[str](), list[float]()
        self._since = {name: before[name] for name in shrinking & before.keys()}
        for group in (each for each in groups if leaving[each.name]):
            size, last = size_of(group), before.get(group.name, {})
            since = {x: last.get(x, now) for x in range(size - leaving[group.name], size)}
            self._since[group.name] = since
            left = [each + settings.settle_seconds(group) - now for each in since.values()]
            due[group.name] = sum(each <= 0 for each in left)
            delays += [each for each in left if each > 0]
        found = Proposal()
        for each in proposal.removals:
            if each.group and due[each.group.name] > 0:
                due[each.group.name] -= 1
                found.removals.append(each)
        # A replacement was planned for the cluster without all the other nodes.
        for replacement in proposal.replacements if found.removals == proposal.removals else ():
            due.subtract(each.group.name for each in replacement.nodes if each.group)
            if min(due.values()) < 0:
                break
            found.replacements.append(replacement)
        return found, delays
