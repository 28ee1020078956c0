"""Leads the scheduler to a node on which all of a pod's claims fit, with no scheduler setting.

While one unbound claim names a node, only that node passes the scheduler's filter. So we name a
node on one claim, as a hint. The scheduler names it on the others only if the pod can run there
too, and that is the signal to create the volumes.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from elbowroom.api.common import GROUP
from elbowroom.kube.managers import writers_of
from elbowroom.kube.objects.pod import Pod, PodCondition
from elbowroom.kube.objects.storage import CLAIMS, SELECTED_NODE, PersistentVolumeClaim
from elbowroom.storage import metrics
from elbowroom.storage.controllers.candidates import CandidateNodes
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import node_scoring
from elbowroom.storage.model.pending_claims import PendingClaim, requests_of

# On a claim: the node that we, not the scheduler, selected.
HINT = f"{GROUP}/steered-to"
# Longer than the scheduler's poll and its longest backoff together.
HINT_SECONDS = 15
# On a claim. Any change to a claim makes the scheduler try its pod again.
RECHECK = f"{GROUP}/recheck"
_NUDGE_DELAYS = (2, 8, 30)


@dataclass
class NodeSearch:
    """Where the search for one pod's node has got to."""

    node: str = ""
    since: float = 0
    # The scheduler's refusal from before `node` was named, for as long as it stands.
    old_refusal: PodCondition | None = None
    passed: set[str] = field(default_factory=set)
    nudges: int = 0
    next_nudge: float | None = None

    def begin(self, node: str, pod: Pod, now: float) -> None:
        self.node, self.since, self.old_refusal = node, now, pod.refusal

    def is_refused(self, pod: Pod) -> bool:
        """Whether the scheduler has tried `node` and said no. Other changes to the pod say nothing.

        It nominates the node if it preempts there, and from 1.35 also before it names the node
        on the other claims.
        """
        if pod.refusal is None:
            self.old_refusal = None
        return pod.refusal != self.old_refusal and pod.status.nominated_node_name != self.node


def is_hint(claim: PersistentVolumeClaim) -> bool:
    return bool(claim.selected_node) and claim.metadata.annotations.get(HINT) == claim.selected_node


def confirmed_node(wants: Sequence[PendingClaim]) -> str | None:
    """The node that every claim names, at least one of them by the scheduler's choice."""
    nodes = {want.claim.selected_node for want in wants}
    chosen = not all(is_hint(want.claim) for want in wants)
    return (nodes.pop() or None) if len(nodes) == 1 and chosen else None


class SelectedNodeHints:
    def __init__(self, tracker: CapacityTracker, candidates: CandidateNodes) -> None:
        self._tracker = tracker
        self._candidates = candidates

    async def await_the_rest(
        self, pod: Pod, wants: Sequence[PendingClaim], search: NodeSearch
    ) -> float | None:
        """For claims of which only some name a node. Gives the seconds until the hint expires."""
        named = [want for want in wants if want.claim.selected_node]
        node = max(named, key=lambda want: is_hint(want.claim)).claim.selected_node
        if search.node != node:
            search.begin(node, pod, self._tracker.monotonic())
        left = search.since + HINT_SECONDS - self._tracker.monotonic()
        if left <= 0 or search.is_refused(pod):
            search.passed.add(node)
        elif self._tracker.capacity.fits(node, requests_of(wants)):
            self._tracker.hold(node, requests_of(wants))
            await self.clear([want for want in named if want.claim.selected_node != node])
            return left
        return await self.send_elsewhere(pod, wants, search)

    async def send_elsewhere(
        self, pod: Pod, wants: Sequence[PendingClaim], search: NodeSearch
    ) -> float | None:
        """The scheduler gives up at its next poll, because a claim no longer names its node."""
        metrics.REFUSALS.inc()
        needs = requests_of(wants)
        self._tracker.release([need.volume for need in needs])
        # A hint on a pod's only claim would bring no signal. Published capacity steers that one.
        roomy = self._candidates.with_room(pod, wants) if len(wants) > 1 else []
        node = self._candidates.first_that_can_run(pod, roomy, search.passed)
        if node is None:
            search.node = ""
            if search.passed.issuperset(roomy):
                search.passed.clear()
            await self.clear(wants)
            return None
        self._tracker.hold(node, needs)
        search.begin(node, pod, self._tracker.monotonic())
        await self.clear(wants[1:])
        await self._select(wants[0].claim, node)
        message = f"asking the scheduler for node {node}, which has {node_scoring.describe(needs)}"
        self._tracker.events.normal(CLAIMS, wants[0].claim, "Steering", message)
        return HINT_SECONDS

    async def nudge(self, claim: PersistentVolumeClaim, search: NodeSearch) -> float | None:
        """For a pod that is unschedulable though a node has room. Gives the wait to the next try.

        The scheduler may have judged it by a claim or a hold that has changed since, and would
        then leave it for five minutes. It may also have good reasons, so three tries are all.
        """
        now = self._tracker.monotonic()
        if search.next_nudge is not None and now >= search.next_nudge:
            patch = {"metadata": {"annotations": {RECHECK: uuid.uuid4().hex[:8]}}}
            await self._tracker.client.patch(CLAIMS, claim, patch)
            search.nudges, search.next_nudge = search.nudges + 1, None
        if search.next_nudge is None and search.nudges < len(_NUDGE_DELAYS):
            search.next_nudge = now + _NUDGE_DELAYS[search.nudges]
        return None if search.next_nudge is None else search.next_nudge - now

    async def is_left_over(self, claim: PersistentVolumeClaim) -> bool:
        """For a claim with no pod: whether its node was selected for a pod that has gone.

        Anyone else who selects a node, such as a volume populator, wants the volume now.
        """
        if not claim.selected_node:
            return False
        path = ("metadata", "annotations", SELECTED_NODE)
        writers = await writers_of(self._tracker.client, CLAIMS, claim, *path)
        return is_hint(claim) or any("scheduler" in writer for writer in writers)

    async def clear(self, wants: Sequence[PendingClaim]) -> None:
        for want in wants:
            if want.claim.selected_node:
                await self._select(want.claim, None)

    async def _select(self, claim: PersistentVolumeClaim, node: str | None) -> None:
        claims = self._tracker.listers.claims
        patch = {"metadata": {"annotations": {SELECTED_NODE: node, HINT: node}}}
        # Unguarded by version: the controller manager annotates the claim at this very moment.
        claims.assume(await self._tracker.client.patch(CLAIMS, claim, patch))
