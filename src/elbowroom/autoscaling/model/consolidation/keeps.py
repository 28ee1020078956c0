"""Says what keeps a candidate, however much room the other nodes have."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from elbowroom.autoscaling.model.consolidation.blockers import Blockers, Keep
from elbowroom.autoscaling.model.consolidation.candidates import Candidate
from elbowroom.autoscaling.model.consolidation.packing import Packer
from elbowroom.cluster import wording
from elbowroom.scheduling.framework import PendingPod

_MOST_WAITING_KINDS = 20


@dataclass
class Keeps:
    blockers: Blockers
    packer: Packer
    # One of each kind of pod that has no node and finds none.
    waiting: Sequence[PendingPod]
    # The disruption that one node's saving justifies.
    justified: float
    _found: dict[str, Keep | None] = field(default_factory=dict)
    _needed: dict[str, Keep | None] = field(default_factory=dict)

    def of(self, candidate: Candidate) -> Keep | None:
        if candidate.name not in self._found:
            keep = self.blockers.of(candidate.node_info) or self._why_not_worth_it(candidate)
            self._found[candidate.name] = keep or self._needed_by_waiting(candidate)
        return self._found[candidate.name]

    def may_go(self, candidate: Candidate) -> bool:
        """Waiting pods keep many nodes at once, which spares a check of each of their pods."""
        return not (self._needed_by_waiting(candidate) or self.of(candidate))

    def _why_not_worth_it(self, candidate: Candidate) -> Keep | None:
        if candidate.disruption <= self.justified:
            return None
        what = f"evicting {wording.counted(candidate.pods, 'pod')}"
        what += f" and moving {wording.size(candidate.bytes)}" if candidate.bytes else ""
        return Keep("TooDisruptive", f"one node is too small a saving for {what}")

    def _needed_by_waiting(self, candidate: Candidate) -> Keep | None:
        """Keep a node that a scale-up would add again."""
        if candidate.name not in self._needed:
            self._needed[candidate.name] = None
            for pending in self.waiting[:_MOST_WAITING_KINDS]:
                if self.packer.would_take(pending, candidate.node_info):
                    reason = f"pod {pending.pod.key} waits for a node like it"
                    self._needed[candidate.name] = Keep("PodsWait", reason)
                    break
        return self._needed[candidate.name]
