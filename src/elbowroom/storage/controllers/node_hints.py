"""Leads an unconfigured kube-scheduler to a node on which all of a pod's PVCs fit.

While one unbound PVC has the selected-node annotation, only that node passes the scheduler's
filter. So we annotate one PVC, as a hint. The scheduler annotates the others only if the pod can
run there too, and that is the signal to create the volumes.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from elbowroom.api.common import GROUP
from elbowroom.kube.managers import managers_of
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.pod import Pod, PodCondition
from elbowroom.kube.objects.storage import CLAIMS, SELECTED_NODE, PersistentVolumeClaim
from elbowroom.kube.resource import Resource
from elbowroom.storage import metrics
from elbowroom.storage.controllers.candidates import CandidateNodes
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model.node_scoring import describe
from elbowroom.storage.model.pending_claims import PendingClaim, requests_of

# On a PVC: the node that we, not the scheduler, selected.
HINT = f"{GROUP}/steered-to"
# Longer than the scheduler's poll and its longest backoff together.
HINT_SECONDS = 15
# On a PVC or a VolumeSnapshot. Any change makes its controller look at the object again.
RECHECK = f"{GROUP}/recheck"
_RECHECK_DELAYS = (2, 8, 30)


@dataclass
class Rechecks:
    """Makes another controller retry an object. Only three times: its wait may be justified."""

    done: int = 0
    due: float | None = None

    async def request(
        self, tracker: CapacityTracker, kind: Resource[Any], item: Object
    ) -> float | None:
        """Annotate the object if a try is due. Return the seconds until the next, if any."""
        now = tracker.monotonic()
        if self.due is not None and now >= self.due:
            patch = {"metadata": {"annotations": {RECHECK: uuid.uuid4().hex[:8]}}}
            await tracker.client.patch(kind, item, patch)
            self.done, self.due = self.done + 1, None
        if self.due is None and self.done < len(_RECHECK_DELAYS):
            self.due = now + _RECHECK_DELAYS[self.done]
        return None if self.due is None else self.due - now


@dataclass
class NodeSearch:
    """The state of the search for one pod's node."""

    node: str = ""
    since: float = 0
    # The scheduler's refusal from before `node` was named, for as long as it stands.
    old_refusal: PodCondition | None = None
    rejected: set[str] = field(default_factory=set)
    rechecks: Rechecks = field(default_factory=Rechecks)

    def begin(self, node: str, pod: Pod, now: float) -> None:
        self.node, self.since, self.old_refusal = node, now, pod.unschedulable_condition

    def is_refused(self, pod: Pod) -> bool:
        """Whether the scheduler has tried `node` and refused it.

        A nomination of the node is no refusal. The scheduler nominates it when it preempts there,
        and from 1.35 also before it annotates the other PVCs.
        """
        if pod.unschedulable_condition is None:
            self.old_refusal = None
        return (
            pod.unschedulable_condition != self.old_refusal
            and pod.status.nominated_node_name != self.node
        )


def is_hint(claim: PersistentVolumeClaim) -> bool:
    return bool(claim.selected_node) and claim.metadata.annotations.get(HINT) == claim.selected_node


def confirmed_node(pending: Sequence[PendingClaim]) -> str | None:
    """Return the node that every PVC names, if the scheduler selected it on at least one."""
    nodes = {each.claim.selected_node for each in pending}
    chosen = not all(is_hint(each.claim) for each in pending)
    return (nodes.pop() or None) if len(nodes) == 1 and chosen else None


class SelectedNodeHints:
    def __init__(self, tracker: CapacityTracker, candidates: CandidateNodes) -> None:
        self._tracker = tracker
        self._candidates = candidates

    async def await_confirmation(
        self, pod: Pod, pending: Sequence[PendingClaim], search: NodeSearch
    ) -> float | None:
        """Wait for the scheduler to annotate the other PVCs. Return the seconds left to wait."""
        named = [each for each in pending if each.claim.selected_node]
        node = max(named, key=lambda each: is_hint(each.claim)).claim.selected_node
        if search.node != node:
            search.begin(node, pod, self._tracker.monotonic())
        left = search.since + HINT_SECONDS - self._tracker.monotonic()
        if left <= 0 or search.is_refused(pod):
            search.rejected.add(node)
        elif self._tracker.capacity.fits(node, requests_of(pending)):
            self._tracker.hold(node, requests_of(pending))
            await self.clear([each for each in named if each.claim.selected_node != node])
            return left
        return await self.try_next_node(pod, pending, search)

    async def try_next_node(
        self, pod: Pod, pending: Sequence[PendingClaim], search: NodeSearch
    ) -> float | None:
        """Hint at another node, or none. The scheduler sees the change at its next poll."""
        metrics.REFUSALS.inc()
        requests = requests_of(pending)
        self._tracker.release([request.volume for request in requests])
        # A hint on a pod's only PVC brings no signal. CSIStorageCapacity guides such a pod.
        fitting = self._candidates.fitting_nodes(pod, pending) if len(pending) > 1 else []
        node = self._candidates.first_that_can_run(pod, fitting, search.rejected)
        if node is None:
            search.node = ""
            if search.rejected.issuperset(fitting):
                search.rejected.clear()
            await self.clear(pending)
            return None
        self._tracker.hold(node, requests)
        search.begin(node, pod, self._tracker.monotonic())
        await self.clear(pending[1:])
        await self._select(pending[0].claim, node)
        message = f"asking the scheduler for node {node}, which has {describe(requests)}"
        self._tracker.events.normal(CLAIMS, pending[0].claim, "Steering", message)
        return HINT_SECONDS

    async def is_selection_stale(self, claim: PersistentVolumeClaim) -> bool:
        """Whether a PVC with no pod has a node that was selected for a pod that has gone.

        Anyone else who selects a node, such as a volume populator, wants the volume now.
        """
        if not claim.selected_node:
            return False
        path = ("metadata", "annotations", SELECTED_NODE)
        writers = await managers_of(self._tracker.client, CLAIMS, claim, *path)
        return is_hint(claim) or any("scheduler" in writer for writer in writers)

    async def clear(self, pending: Sequence[PendingClaim]) -> None:
        for each in pending:
            if each.claim.selected_node:
                await self._select(each.claim, None)

    async def _select(self, claim: PersistentVolumeClaim, node: str | None) -> None:
        claims = self._tracker.listers.claims
        patch = {"metadata": {"annotations": {SELECTED_NODE: node, HINT: node}}}
        # No resourceVersion: the controller manager annotates the PVC at this very moment.
        claims.assume(await self._tracker.client.patch(CLAIMS, claim, patch))
