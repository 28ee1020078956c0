"""The parts of the result of `plan --consolidate`. The fields are its JSON keys."""

from collections import Counter, defaultdict

import msgspec

from elbowroom.autoscaling.model.consolidation.candidates import Saving
from elbowroom.cluster import wording


class SavingReport(msgspec.Struct, rename="camel"):
    nodes: int
    # Allocatable millicores and bytes.
    cpu: int
    memory: int
    # Null unless the group of every node has an hourlyCost.
    hourly_cost: float | None

    @classmethod
    def of(cls, saving: Saving) -> "SavingReport":
        cost = None if saving.hourly_cost is None else float(saving.hourly_cost)
        return cls(saving.nodes, saving.cpu, saving.memory, cost)


class PodMove(msgspec.Struct, rename="camel"):
    pod: str
    # Null for a pod with no controller, which is marked safe to evict.
    to_node: str | None


class Removal(msgspec.Struct, rename="camel"):
    name: str
    group: str | None
    # Whether the operator would do this by itself.
    automatic: bool
    pods: list[PodMove]
    moved_bytes: int


class ReplacementReport(msgspec.Struct, rename="camel"):
    nodes: list[str]
    # The group that adds `count` nodes in their place.
    group: str
    count: int


class KeptNode(msgspec.Struct, rename="camel"):
    name: str
    code: str
    reason: str
    fix: str | None


class ConsolidationReport(msgspec.Struct, rename="camel"):
    saving: SavingReport
    removals: list[Removal]
    replacements: list[ReplacementReport]
    kept: list[KeptNode]

    def removal_rows(self) -> list[list[str]]:
        rows = []
        for each in self.removals:
            targets = Counter(move.to_node or "no node" for move in each.pods)
            shares = [f"{name}: {count:,}" for name, count in targets.items()]
            where = wording.listed(shares if len(shares) > 1 else list(targets), 4)
            if each.moved_bytes:
                where = f"{where or 'no pod'}, with {wording.size(each.moved_bytes)} of volumes"
            rows.append([each.name, f"{len(each.pods):,}", where])
        return rows

    def kept_rows(self) -> list[list[str]]:
        """Return a row for each reason, with the nodes that share it."""
        nodes = defaultdict(list)
        for each in self.kept:
            nodes[f"{each.reason}. Fix: {each.fix}" if each.fix else each.reason].append(each.name)
        return [[wording.listed(names, 3), reason] for reason, names in nodes.items()]
