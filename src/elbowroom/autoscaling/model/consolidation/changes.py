"""The writes of one step of a consolidation, and the changes that each kind of step makes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from elbowroom.api.consolidation import ConsolidationRecord, Growth, record_of
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.model.consolidation import settings
from elbowroom.autoscaling.model.consolidation.planner import Proposal
from elbowroom.autoscaling.model.groups import staying_members
from elbowroom.autoscaling.model.scale_up_limits import size_of
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot

# A node whose drain has failed is kept for so many times `settleSeconds`, and at least this long.
_KEPT_FOR_SETTLES, _LEAST_KEPT = 10, timedelta(minutes=10)


class Event(NamedTuple):
    reason: str
    message: str
    # The Nodes that get it too.
    nodes: Collection[str] = ()


@dataclass
class GroupChange:
    """The next `replicas`, marks and record of a group. They are stored in one write."""

    group: NodeGroup
    replicas: int
    remove: set[str]
    record: ConsolidationRecord | None
    events: list[Event] = field(default_factory=list)

    @classmethod
    def of(cls, group: NodeGroup) -> "GroupChange":
        return cls(group, size_of(group), group.nodes_to_remove, record_of(group))

    @property
    def is_empty(self) -> bool:
        return replace(self, events=[]) == GroupChange.of(self.group)


class Changes:
    def __init__(self, snapshot: Snapshot) -> None:
        self.now = snapshot.time.replace(microsecond=0)
        self.groups = {group.name: GroupChange.of(group) for group in snapshot[ALL_NODE_GROUPS]}
        # By node, the time before which it is not tried again. It is written first.
        self.keep_until: dict[str, datetime] = {}
        # Whether a plan was cut short, so that the next must settle anew.
        self.gave_back = False

    @property
    def running(self) -> list[tuple[GroupChange, ConsolidationRecord]]:
        return [(each, each.record) for each in self.groups.values() if each.record]

    @property
    def writes(self) -> list[GroupChange]:
        """The records go first, so that no crash leaves a new node with no purpose."""
        changed = (each for each in self.groups.values() if not each.is_empty)
        return sorted(changed, key=lambda each: each.record is None)

    def begin(self, proposal: Proposal) -> None:
        """Queue the proposal's nodes, and order the new nodes of its first replacements."""
        chosen, added = Proposal(proposal.removals), Counter[str]()
        for each in proposal.replacements:
            sources = (x.group for x in each.nodes if x.group)
            most = max(settings.at_once(group, size_of(group)) for group in sources)
            if chosen.replacements and added.total() + len(each.added) > most:
                break
            chosen.replacements.append(each)
            added[each.group.name] += len(each.added)
        queued = defaultdict(list)
        for candidate in chosen.leaving:
            assert candidate.group
            queued[candidate.group.name].append(candidate.name)
        grows = {}
        for name, count in added.items():
            target = self.groups[name]
            grows[name] = Growth(target.replicas, target.replicas + count)
            target.replicas += count
            message = f"adds {wording.counted(count, 'node')} to replace other groups' nodes"
            target.events.append(Event("Resized", f"{message}: replicas is now {target.replicas}"))
        new = [f"{wording.counted(n, 'new node')} of NodeGroup {x}" for x, n in added.items()]
        names = wording.listed([each.name for each in chosen.leaving])
        message = f"the pods of {names} fit on {' and '.join(['the other nodes', *new])}"
        for name, nodes in queued.items():
            self.groups[name].record = ConsolidationRecord(self.now, self.now, nodes, grows=grows)
            event = Event("Consolidating", f"{message}, which saves {chosen.saving}")
            self.groups[name].events.append(event)

    def give_back(self, why: str, only: Collection[str] = (), *, failed: bool = False) -> None:
        """Keep the queued nodes, and those being drained: all, or `only` these.

        With `failed`, the same attempt could fail in the same way, and so is put off.
        """
        self.gave_back = True
        for change, record in self.running:
            drained = [name for name in record.nodes if not only or name in only]
            names = drained or ([] if only else record.queued)
            change.remove -= set(drained)
            missing = staying_members(change.group, change.remove) - change.replicas
            change.replicas += min(len(drained), max(0, missing))
            record.nodes = [name for name in record.nodes if name not in drained]
            record.queued = []
            if names:
                message = f"keeps {wording.listed(names)} after all, because {why}"
                change.events.append(Event("ConsolidationCancelled", message, drained))
            if failed and change.group.spec.scaling:
                wait = timedelta(seconds=settings.settle_seconds(change.group) * _KEPT_FOR_SETTLES)
                self.keep_until |= dict.fromkeys(names, self.now + max(wait, _LEAST_KEPT))
        self.drop_finished()

    def note_progress(self) -> None:
        for _, record in self.running:
            record.changed = self.now

    def drop_finished(self) -> None:
        for change, record in self.running:
            if not (record.nodes or record.queued):
                change.record = None


def nodes_in_plans(groups: Iterable[NodeGroup]) -> set[str]:
    records = filter(None, map(record_of, groups))
    return {name for record in records for name in (*record.nodes, *record.queued)}
