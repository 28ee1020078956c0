"""Admits all of a pod's claims on one node, or none of them."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from elbowroom.api.diskpool import DRIVER, DiskPool
from elbowroom.api.diskvolume import ClaimName, DiskVolume
from elbowroom.cluster import wording
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import ASKED_OF, CLAIMS, PersistentVolumeClaim, StorageClass
from elbowroom.storage.controllers import node_hints
from elbowroom.storage.controllers.candidates import CandidateNodes
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import is_live
from elbowroom.storage.controllers.node_hints import NodeSearch, SelectedNodeHints
from elbowroom.storage.controllers.pv_creation import PvCreator
from elbowroom.storage.model.pending_claims import PendingClaim, has_copy, requests_of
from elbowroom.storage.model.volume_requests import volume_name
from elbowroom.storage.settings import DiskSettings

# The controller manager sets this once no existing volume suits the claim.
# A claim usually comes a moment before its pod, whose other claims belong on the same node.
_AWAIT_POD_SECONDS = 2
_AWAIT_SOURCE_SECONDS = 2
_RETRY_SECONDS = 5
_REMIND_SECONDS = 60


@dataclass
class _Case:
    """What we remember of one pod, or one claim without a pod, while it has unbound claims."""

    opened: float
    claims: dict[str, PersistentVolumeClaim] = field(default_factory=dict)
    search: NodeSearch = field(default_factory=NodeSearch)


class Provisioner:
    """Its keys are `pod NAMESPACE/NAME` and `claim NAMESPACE/NAME`."""

    def __init__(self, tracker: CapacityTracker, settings: DiskSettings) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._candidates = CandidateNodes(tracker, settings.scoring)
        self._steering = SelectedNodeHints(tracker, self._candidates)
        self._completion = PvCreator(tracker, self._steering, settings.agent_seconds)
        self._controller = Controller("disk-claims", self._reconcile, workers=32)
        self._cases: dict[str, _Case] = {}

    async def run(self) -> None:
        async with self._subscribed():
            await self._controller.run()

    @contextlib.asynccontextmanager
    async def _subscribed(self) -> AsyncIterator[None]:
        listers = self._listers
        # The claims bring every pod that needs something already.
        with listers.pods.subscribed(self._on_pod, replay=False):
            async with (
                listers.classes.subscribed_async(self._on_class),
                listers.pools.subscribed_async(self._on_pool),
                listers.claims.subscribed_async(self._on_claim),
                listers.records.subscribed_async(self._on_record),
            ):
                yield

    def _on_class(self, old: StorageClass | None, new: StorageClass | None) -> None:
        if new and not old and new.provisioner == DRIVER:
            for claim in self._listers.claims:
                if claim.class_name == new.name:
                    self._on_claim(None, claim)
        self._wake_all()

    def _on_pool(self, old: DiskPool | None, new: DiskPool | None) -> None:
        if (old and old.spec) != (new and new.spec):
            self._wake_all()

    def _wake_all(self) -> None:
        for key in self._cases:
            self._controller.queue.add(key)

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        # Any claim may be the last that a pod was missing.
        if claim := new or old:
            self._wake(claim.key, claim_too=self._listers.is_wanted(claim))

    def _on_record(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        record = new or old
        if record and record.spec.claim and not (new and new.spec.provisioned):
            self._wake(record.spec.claim.key, claim_too=True)

    def _wake(self, claim_key: str, claim_too: bool) -> None:
        if claim_too or f"claim {claim_key}" in self._cases:
            self._controller.queue.add(f"claim {claim_key}")
        for pod in self._listers.pods_by_claim[claim_key]:
            self._on_pod(None, pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod and pod.spec.volumes:
            key = f"pod {pod.key}"
            if key in self._cases or any(
                map(self._listers.is_wanted, self._listers.claims_of(pod))
            ):
                self._controller.queue.add(key)

    async def _reconcile(self, key: str) -> float | None:
        kind, _, name = key.partition(" ")
        pod, claims = None, []
        if kind == "pod":
            pod = self._listers.pods.get(name)
            pod = pod if pod and is_live(pod) else None
            claims = self._listers.claims_of(pod) if pod else []
        elif not self._listers.users_of(name):
            claims = list(filter(None, [self._listers.claims.get(name)]))
        wants = self._listers.wants(claims, self._tracker.capacity)
        # A pending change may yet give one of the volumes a node, or remove it.
        for want in wants:
            self._tracker.writes.require_settled(volume_name(want.claim))
        case = self._cases.setdefault(key, _Case(self._tracker.monotonic()))
        await self._let_go(case, wants)
        if not wants:
            del self._cases[key]
            return None
        if pod and (len(claims) < len(pod.claim_keys) or pod.spec.scheduling_gates):
            return None
        return await self._advance(case, pod, wants)

    async def _let_go(self, case: _Case, wants: Sequence[PendingClaim]) -> None:
        """Frees what was held for claims that are no longer part of the case."""
        current = {want.claim.uid: want.claim for want in wants}
        for uid in case.claims.keys() - current.keys():
            claim = self._listers.claims.get(case.claims[uid].key)
            if not claim or claim.uid != uid or not self._listers.is_wanted(claim):
                self._tracker.release([volume_name(case.claims[uid])])
            elif not self._listers.users_of(claim.key):
                self._tracker.release([volume_name(claim)])
                # The next pod to use it may need another node.
                left = self._listers.wants([claim], self._tracker.capacity)
                await self._steering.clear([want for want in left if not want.record])
                self._controller.queue.add(f"claim {claim.key}")
        case.claims = current

    async def _advance(
        self, case: _Case, pod: Pod | None, wants: list[PendingClaim]
    ) -> float | None:
        if any(want.problem for want in wants):
            return await self._report_problems(wants)
        if await self._completion.undo_if_failed(wants):
            return _RETRY_SECONDS
        named = pod.spec.node_name if pod else ""
        # The scheduler does not look at a pod until its claims that bind at once are bound.
        eager = [] if named else [want for want in wants if not want.storage_class.waits_for_pod]
        unplaced = [want for want in wants if not want.record]
        due = [want for want in eager or wants if not want.record]
        if not due:
            return await self._completion.hand_over(eager or wants)
        if (
            pod is None
            and (left := case.opened + _AWAIT_POD_SECONDS - self._tracker.monotonic()) > 0
        ):
            return left
        if pod is None and await self._steering.is_left_over(due[0].claim):
            await self._steering.clear(due)
            return None
        if eager and not all(want.claim.metadata.annotations.get(ASKED_OF) for want in due):
            return None
        # The scheduler does not know that a copy can only be on its source's node.
        if named or eager or (pod and has_copy(wants)):
            return await self._place_ourselves(case, pod, due, unplaced)
        return await self._follow_scheduler(case, pod, wants, due)

    async def _place_ourselves(
        self, case: _Case, pod: Pod | None, due: list[PendingClaim], unplaced: list[PendingClaim]
    ) -> float | None:
        roomy = self._candidates.with_room(pod, unplaced)
        if not roomy:
            self._refuse(unplaced, self._candidates.why_no_room(pod, unplaced))
            return _RETRY_SECONDS
        node: str | None = roomy[0]
        if pod and not pod.spec.node_name and not has_copy(unplaced):
            node = self._candidates.first_that_can_run(pod, roomy, case.search.passed)
        if node:
            await self._admit(node, due, unplaced)
            return None
        if not case.search.passed.issuperset(roomy):
            return 0
        case.search.passed.clear()
        message = (
            "no node with room for the volumes suits the pod's requests and anti-affinity, and a"
            " volume would tie the pod to its node: add a node, or use WaitForFirstConsumer"
        )
        self._refuse(due, message)
        return _RETRY_SECONDS

    async def _follow_scheduler(
        self, case: _Case, pod: Pod | None, wants: list[PendingClaim], due: list[PendingClaim]
    ) -> float | None:
        node = node_hints.confirmed_node(due)
        placed = {want.record.spec.node for want in wants if want.record}
        if node and placed <= {node} and self._tracker.capacity.fits(node, requests_of(due)):
            await self._admit(node, due, due)
            return None
        selected = any(want.claim.selected_node for want in due)
        if node and placed:
            # As after a crash between two records, with the rest of the room gone since.
            await self._completion.undo(wants)
        elif selected and pod:
            steer = self._steering.send_elsewhere if node else self._steering.await_the_rest
            if (again := await steer(pod, due, case.search)) is not None:
                return again
        elif selected:
            await self._steering.clear(due)
        stuck = selected or pod is None or pod.unschedulable
        if selected:
            case.search.nudges, case.search.next_nudge = 0, None
        if stuck and not self._candidates.any_has_room(pod, due):
            self._refuse(due, self._candidates.why_no_room(pod, due))
        elif pod and pod.unschedulable:
            return await self._steering.nudge(due[0].claim, case.search) or _REMIND_SECONDS
        return _REMIND_SECONDS

    async def _admit(
        self, node: str, due: Sequence[PendingClaim], held: Sequence[PendingClaim]
    ) -> None:
        """Nothing may be awaited between the check for room and this call."""
        self._tracker.hold(node, requests_of(held))
        specs = []
        for want, need in zip(due, requests_of(due), strict=True):
            claim = ClaimName(want.claim.metadata.namespace, want.claim.name, want.claim.uid)
            specs.append((want.claim, need.volume, self._tracker.spec_for(node, need, claim)))
        for source, name, spec in specs:
            await self._tracker.record(name, spec)
            message = f"making {wording.size(spec.size)} in {spec.volume_group} on node {node}"
            self._tracker.events.normal(CLAIMS, source, "Provisioning", message)

    async def _report_problems(self, wants: Sequence[PendingClaim]) -> float:
        bad = next(want for want in wants if want.problem)
        for want in wants:
            other = f"it waits for the pod's other claim, {bad.claim.name}: {bad.problem}"
            self._refuse([want], want.problem or other)
        unplaced = [want for want in wants if not want.record]
        self._tracker.release([volume_name(want.claim) for want in unplaced])
        await self._steering.clear(unplaced)
        # A source that is not ready yet soon will be.
        return _AWAIT_SOURCE_SECONDS if bad.claim.spec.data_source_ref else _REMIND_SECONDS

    def _refuse(self, wants: Sequence[PendingClaim], message: str) -> None:
        for want in wants:
            self._tracker.events.warning(CLAIMS, want.claim, "ProvisioningFailed", message)
