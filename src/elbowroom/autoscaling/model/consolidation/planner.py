"""Plans which nodes go and which are replaced. The operator and the reports both call it."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.volumemove import ALL_VOLUME_MOVES
from elbowroom.autoscaling.model import scale_up
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.autoscaling.model.consolidation import candidates, settings
from elbowroom.autoscaling.model.consolidation.blockers import Blockers, Keep
from elbowroom.autoscaling.model.consolidation.candidates import Candidate, Prices, Saving
from elbowroom.autoscaling.model.consolidation.keeps import Keeps
from elbowroom.autoscaling.model.consolidation.packing import RESOURCES, Packer
from elbowroom.autoscaling.model.consolidation.replacement import Replacement, Replacer
from elbowroom.autoscaling.model.consolidation.search import Room, Search
from elbowroom.autoscaling.model.groups import marked_for_deletion, min_size, scaling_of
from elbowroom.autoscaling.model.relocation import Relocator
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.autoscaling.model.scale_up_limits import size_of
from elbowroom.autoscaling.model.spare_disks import SpareDisks
from elbowroom.cluster import walls, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES, ZONE_LABEL
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_PERSISTENT_VOLUMES
from elbowroom.kube.objects.templates import ALL_DEPLOYMENTS
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model import template
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.scheduling.node_info import NodeInfo

QUERIES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys(
        (
            *scale_up.QUERIES,
            ALL_DEPLOYMENTS,
            ALL_HEADROOMS,
            ALL_PERSISTENT_VOLUMES,
            ALL_VOLUME_MOVES,
            BUDGETS,
        )
    )
)

# In a large cluster, the operator's search stops after the nodes that are easiest to empty.
BOUNDED_EFFORT = 10_000
# New pods are steered away from one in so many of a group's nodes in a zone, up to a few.
_NODES_FOR_ONE_NEXT, _MOST_NEXT, _MOST_TRIED_AS_NEXT = 10, 3, 30


def why_unknown(snapshot: Snapshot) -> str | None:
    """Say why no plan can be made. With no list of pods, every node would look empty."""
    return snapshot.why_unlisted(ALL_NODES) or snapshot.why_unlisted(ALL_PODS)


@dataclass
class Proposal:
    # The nodes whose pods fit on the nodes that exist, in the order of their removal.
    removals: list[Candidate] = field(default_factory=list)
    replacements: list[Replacement] = field(default_factory=list)
    # False if the search ran out of effort, so that more nodes may be able to go.
    complete: bool = True

    @property
    def leaving(self) -> list[Candidate]:
        return [*self.removals, *(x for each in self.replacements for x in each.nodes)]

    @property
    def saving(self) -> Saving:
        total = Saving()
        for each in self.leaving:
            total.add(each.node_info, each.group)
        for replacement in self.replacements:
            total.add(replacement.added[0], replacement.group, -len(replacement.added))
        return total


class Planner:
    """One search over one snapshot. `most_effort` bounds the pods that it tries to place."""

    def __init__(self, snapshot: Snapshot, most_effort: float = math.inf) -> None:
        groups = self._groups = snapshot[ALL_NODE_GROUPS]
        for group in groups:
            for problem in template.schema_errors(group) if snapshot.is_preview(group) else ():
                raise BadInput(f"NodeGroup {group.name}: {problem}")
        targets = [x for x in groups if scaling_of(x, "Elbowroom") and x.status.new_node]
        simulator = None
        if targets and len(groups) > 1:
            simulator = ScaleUpSimulator(snapshot, targets, count_launching=False)
        self.scheduler = simulator.scheduler if simulator else ClusterScheduler(snapshot)
        relocator = Relocator(snapshot, self.scheduler)
        self._blockers = Blockers(snapshot, relocator)
        self._packer = Packer(relocator, self._blockers)
        node_infos, group_of = list(self.scheduler.node_infos.values()), self._blockers.group_of
        prices = Prices(node_infos, group_of)
        self.candidates = {
            x.name: Candidate.of(x, group_of.get(x.name), prices.of(x, group_of.get(x.name)))
            for x in node_infos
        }
        waiting = self._packer.place_waiting(scale_up.waiting_pods(snapshot))
        for each in self.candidates.values():
            self._count_volumes(each)
        justified = candidates.justified_by_a_node(self.candidates.values())
        self.keeps = Keeps(self._blockers, self._packer, waiting, justified)
        effort = most_effort + self._packer.effort
        self._search = Search(self._packer, self.keeps.may_go, justified, effort)
        self._replacer = simulator and Replacer(simulator, self._search, prices)
        self._room = self._initial_room(snapshot, node_infos)
        self._proposal = Proposal()

    def consolidate(self, groups: Sequence[NodeGroup] | None) -> Proposal:
        """Add the nodes of these groups to the proposal, or with None, all other nodes."""
        names, taken = {group.name for group in groups or ()}, set(self._room.taken)
        pool = [
            each
            for each in self.candidates.values()
            if each not in taken
            and (groups is None or (each.group and each.group.name in names))
            and not self._blockers.of_state(each.node_info.node)
        ]
        self._room = self._search.best(self._room, pool)
        self._proposal.removals += self._room.taken[len(taken) :]
        while self._replacer and (found := self._replacer.next(self._room, pool)):
            replacement, self._room = found
            self._proposal.replacements.append(replacement)
        self._proposal.complete = not self._search.stopped_early
        return self._proposal

    def consolidate_all(self) -> Proposal:
        """Plan as the operator does, and then also for the nodes that it would leave alone."""
        ours = [group for group in self._groups if settings.consolidation_of(group)]
        if ours:
            self.consolidate(ours)
        return self.consolidate(None)

    def next_to_go(self, groups: Sequence[NodeGroup]) -> list[Candidate]:
        """Return the least loaded nodes that stay only because the others lack room.

        If new pods avoid them, they empty by themselves and keep room for a large pod. They are
        few, and none in a small group or zone, so that workloads still spread.
        """
        names, taken = {group.name for group in groups}, set(self._room.taken)
        alike: dict[tuple[str, str | None], list[Candidate]] = {}
        for each in self.candidates.values():
            if each.group and each.group.name in names and each not in taken:
                zone = each.node_info.node.metadata.labels.get(ZONE_LABEL)
                alike.setdefault((each.group.name, zone), []).append(each)
        found: list[Candidate] = []
        for nodes in alike.values():
            least = sorted(nodes, key=lambda x: x.steady_load)[:_MOST_TRIED_AS_NEXT]
            able = (x for x in least if not self._room.is_at_minimum(x) and self.keeps.may_go(x))
            found += itertools.islice(able, min(len(nodes) // _NODES_FOR_ONE_NEXT, _MOST_NEXT))
        return found

    def why_kept(self, name: str) -> Keep:
        """Say what keeps a node that is not in the proposal, once the others have gone."""
        candidate, room, packer = self.candidates[name], self._room, self._packer
        if keep := self.keeps.of(candidate):
            return keep
        if candidate.group and room.is_at_minimum(candidate):
            nodes = wording.counted(min_size(candidate.group), "node")
            reason = f"NodeGroup {candidate.group.name} must keep {nodes}"
            return Keep("Minimum", reason, "lower spec.scaling.min")
        if room.disks.needs(name):
            return Keep("SpareDisk", "a Headroom needs its free disk")
        closed = room.closed | 1 << candidate.node_info.slot
        if next(iter(self.scheduler.nodes_in(~closed)), None) is None:
            return Keep("NoRoom", "no other node stays to take its pods")
        if resource := room.lacks(candidate):
            what = {"cpu": "too little CPU", "memory": "too little memory"}
            lack = what.get(resource, f"too few {walls.NAMES['pods']}")
            return Keep("NoRoom", f"the other nodes that stay have {lack} free for its pods")
        with self.scheduler.trial():
            if stuck := packer.move(packer.leaving([candidate.node_info]), closed):
                why = packer.why_unplaced(stuck, closed)
                return Keep(
                    "PodDoesNotFit", f"pod {stuck.pod_info.pod.key} fits nowhere else: {why}"
                )
        return Keep("NotChosen", "other nodes go first, and a later plan may include it")

    def _count_volumes(self, candidate: Candidate) -> None:
        if sets := self._blockers.volumes_to_move(candidate.name):
            self._packer.include_volumes(candidate.node_info, sets)
            sizes = [x.disk_volume.status.size for each in sets for x in each.volumes]
            candidate.volumes, candidate.bytes = len(sizes), sum(sizes)

    def _initial_room(self, snapshot: Snapshot, node_infos: Sequence[NodeInfo]) -> Room:
        leaving = {name for group in self._groups for name in marked_for_deletion(group)}
        free: Counter[str] = Counter()
        closed = 0
        for each in node_infos:
            if each.name in leaving or each.node.spec.unschedulable or each.node.terminating:
                closed |= 1 << each.slot
                continue
            for name in RESOURCES:
                free[name] += max(0, each.free[name])
        spare = {x.name: size_of(x) - min_size(x) for x in self._groups if x.spec.scaling}
        return Room(free, spare, SpareDisks(snapshot, leaving), closed)
