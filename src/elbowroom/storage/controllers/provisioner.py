"""Chooses one node for all of a pod's unbound PVCs, and creates all their DiskVolumes or none."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from elbowroom.api.diskpool import DRIVER, DiskPool
from elbowroom.api.diskvolume import ClaimName, DiskVolume
from elbowroom.cluster import wording
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.pod import Pod
from elbowroom.storage.controllers import node_hints
from elbowroom.storage.controllers.candidates import CandidateNodes
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.node_hints import NodeSearch, SelectedNodeHints
from elbowroom.storage.controllers.pv_creation import PvCreator
from elbowroom.storage.model.pending_claims import PendingClaim, has_copy, requests_of
from elbowroom.storage.model.volume_requests import volume_name
from elbowroom.storage.settings import DiskSettings

# A PVC usually comes a moment before its pod, whose other PVCs belong on the same node.
_AWAIT_POD_SECONDS = 2
_AWAIT_SOURCE_SECONDS = 2
_RETRY_SECONDS = 5
_REMIND_SECONDS = 60
_Claims = Sequence[PendingClaim]


@dataclass
class _PodState:
    """The state of one pod, or one PVC without a pod, while it has unbound PVCs."""

    first_seen: float
    claims: dict[str, storage.PersistentVolumeClaim] = field(default_factory=dict)
    search: NodeSearch = field(default_factory=NodeSearch)


class Provisioner:
    """Reconciles the keys `pod NAMESPACE/NAME` and `claim NAMESPACE/NAME`."""

    def __init__(self, tracker: CapacityTracker, settings: DiskSettings) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._candidates = CandidateNodes(tracker, settings.scoring)
        self._hints = SelectedNodeHints(tracker, self._candidates)
        self._pv_creator = PvCreator(tracker, self._hints, settings.agent_seconds)
        self._controller = Controller("disk-claims", self._reconcile, workers=32)
        self._states: dict[str, _PodState] = {}

    async def run(self) -> None:
        listers = self._listers
        # The replay of the PVCs enqueues every pod that needs a volume already.
        with listers.pods.subscribed(self._on_pod, replay=False):
            async with (
                listers.classes.subscribed_async(self._on_class),
                listers.attributes_classes.subscribed_async(lambda *_: self._enqueue_all()),
                listers.pools.subscribed_async(self._on_pool),
                listers.claims.subscribed_async(self._on_claim),
                listers.disk_volumes.subscribed_async(self._on_disk_volume),
            ):
                await self._controller.run()

    def _on_class(self, old: storage.StorageClass | None, new: storage.StorageClass | None) -> None:
        if new and not old and new.provisioner == DRIVER:
            for claim in self._listers.claims:
                if claim.class_name == new.name:
                    self._on_claim(None, claim)
        self._enqueue_all()

    def _on_pool(self, old: DiskPool | None, new: DiskPool | None) -> None:
        if (old and old.spec) != (new and new.spec):
            self._enqueue_all()

    def _enqueue_all(self) -> None:
        for key in self._states:
            self._controller.queue.add(key)

    def _on_claim(
        self, old: storage.PersistentVolumeClaim | None, new: storage.PersistentVolumeClaim | None
    ) -> None:
        # Any PVC may be the last that a pod was missing.
        if claim := new or old:
            self._enqueue(claim.key, claim_too=self._listers.needs_volume(claim))

    def _on_disk_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        volume = new or old
        if volume and volume.spec.claim and not (new and new.spec.provisioned):
            self._enqueue(volume.spec.claim.key, claim_too=True)

    def _enqueue(self, claim_key: str, claim_too: bool) -> None:
        if claim_too or f"claim {claim_key}" in self._states:
            self._controller.queue.add(f"claim {claim_key}")
        for pod in self._listers.pods_by_claim[claim_key]:
            self._on_pod(None, pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and pod.spec.volumes:
            key, listers = f"pod {pod.key}", self._listers
            if key in self._states or any(map(listers.needs_volume, listers.claims_of(pod))):
                self._controller.queue.add(key)

    async def _reconcile(self, key: str) -> float | None:
        kind, _, name = key.partition(" ")
        pod, claims = None, []
        if kind == "pod":
            pod = self._listers.pods.get(name)
            pod = pod if pod and pod.is_live else None
            claims = self._listers.claims_of(pod) if pod else []
        elif not self._listers.users_of(name):
            claims = list(filter(None, [self._listers.claims.get(name)]))
        pending = self._listers.pending_claims(claims, self._tracker.capacity)
        # A pending change may yet give one of the volumes a node, or remove it.
        for each in pending:
            self._tracker.writes.require_settled(volume_name(each.claim))
        state = self._states.setdefault(key, _PodState(self._tracker.monotonic()))
        await self._release_departed(state, pending)
        if not pending:
            del self._states[key]
            return None
        if pod and (len(claims) < len(pod.claim_keys) or pod.spec.scheduling_gates):
            return None
        return await self._advance(state, pod, pending)

    async def _release_departed(self, state: _PodState, pending: _Claims) -> None:
        """Release the space that was held for PVCs that this key no longer covers."""
        current = {each.claim.uid: each.claim for each in pending}
        for uid in state.claims.keys() - current.keys():
            claim = self._listers.claims.get(state.claims[uid].key)
            if not claim or claim.uid != uid or not self._listers.needs_volume(claim):
                self._tracker.release([volume_name(state.claims[uid])])
            elif not self._listers.users_of(claim.key):
                self._tracker.release([volume_name(claim)])
                # The next pod to use it may need another node.
                left = self._listers.pending_claims([claim], self._tracker.capacity)
                await self._hints.clear([each for each in left if not each.disk_volume])
                self._controller.queue.add(f"claim {claim.key}")
        state.claims = current

    async def _advance(self, state: _PodState, pod: Pod | None, pending: _Claims) -> float | None:
        if any(each.problem for each in pending):
            return await self._report_problems(pending)
        if await self._pv_creator.rollback_if_failed(pending):
            return _RETRY_SECONDS
        named = pod.spec.node_name if pod else ""
        # The scheduler does not look at a pod until its Immediate PVCs are bound.
        immediate = [] if named else [x for x in pending if not x.storage_class.waits_for_pod]
        unplaced = [each for each in pending if not each.disk_volume]
        due = [each for each in immediate or pending if not each.disk_volume]
        if not due:
            return await self._pv_creator.create_pvs(immediate or pending)
        left = state.first_seen + _AWAIT_POD_SECONDS - self._tracker.monotonic()
        if pod is None and left > 0:
            return left
        if pod is None and await self._hints.is_selection_stale(due[0].claim):
            await self._hints.clear(due)
            return None
        # The controller manager sets this annotation once no existing PV suits the PVC.
        if immediate and not all(
            x.claim.metadata.annotations.get(storage.STORAGE_PROVISIONER) for x in due
        ):
            return None
        # The scheduler does not know that a copy can only be on its source's node.
        if named or immediate or (pod and has_copy(pending)):
            return await self._choose_node(state, pod, due, unplaced)
        return await self._follow_scheduler(state, pod, pending, due)

    async def _choose_node(
        self, state: _PodState, pod: Pod | None, due: _Claims, unplaced: _Claims
    ) -> float | None:
        """Provision on a node that we choose, for PVCs that the scheduler does not place."""
        fitting = self._candidates.fitting_nodes(pod, unplaced)
        if not fitting:
            self._warn(unplaced, self._candidates.why_no_space(pod, unplaced))
            return _RETRY_SECONDS
        node: str | None = fitting[0]
        if pod and not pod.spec.node_name and not has_copy(unplaced):
            node = self._candidates.first_that_can_run(pod, fitting, state.search.rejected)
        if node:
            await self._provision(node, due, unplaced)
            return None
        if not state.search.rejected.issuperset(fitting):
            return 0
        state.search.rejected.clear()
        message = (
            "the pod's requests, host ports, affinity or topology spread rule out the"
            f" {wording.counted(len(fitting), 'node')} with space for its volumes, and a volume"
            " would tie the pod to its node: add a node, or use WaitForFirstConsumer"
        )
        self._warn(due, message)
        return _RETRY_SECONDS

    async def _follow_scheduler(
        self, state: _PodState, pod: Pod | None, pending: _Claims, due: _Claims
    ) -> float | None:
        """Provision on the node that the scheduler selected, or lead it to one with space."""
        node = node_hints.confirmed_node(due)
        placed = {each.disk_volume.spec.node for each in pending if each.disk_volume}
        if node and placed <= {node} and self._tracker.capacity.fits(node, requests_of(due)):
            await self._provision(node, due, due)
            return None
        selected = any(each.claim.selected_node for each in due)
        if node and placed:
            # As after a crash between two DiskVolumes, if the space for the second has gone.
            await self._pv_creator.rollback(pending)
        elif selected and pod:
            step = self._hints.try_next_node if node else self._hints.await_confirmation
            if (again := await step(pod, due, state.search)) is not None:
                return again
        elif selected:
            await self._hints.clear(due)
        stuck = selected or pod is None or pod.unschedulable
        if selected:
            state.search.rechecks = node_hints.Rechecks()
        if stuck and not self._candidates.any_fits(pod, due):
            self._warn(due, self._candidates.why_no_space(pod, due))
        elif pod and pod.unschedulable:
            # The scheduler may have judged the pod by a PVC or a hold that has changed since, and
            # would then leave it for five minutes. Any change to a PVC makes it try again.
            wait = await state.search.rechecks.request(self._tracker, storage.CLAIMS, due[0].claim)
            return wait or _REMIND_SECONDS
        return _REMIND_SECONDS

    async def _provision(self, node: str, due: _Claims, held: _Claims) -> None:
        """Hold the space and create the DiskVolumes. Await nothing after the check for space."""
        self._tracker.hold(node, requests_of(held))
        specs = []
        for each, request in zip(due, requests_of(due), strict=True):
            owner = ClaimName(each.claim.metadata.namespace, each.claim.name, each.claim.uid)
            specs.append(
                (each.claim, request.volume, self._tracker.volumes.spec_for(node, request, owner))
            )
        for claim, name, spec in specs:
            await self._tracker.writes.create(name, spec)
            message = f"making {wording.size(spec.size)} in {spec.volume_group} on node {node}"
            self._tracker.events.normal(storage.CLAIMS, claim, "Provisioning", message)

    async def _report_problems(self, pending: _Claims) -> float:
        bad = next(each for each in pending if each.problem)
        for each in pending:
            other = f"waiting for the pod's other claim, {bad.claim.name}: {bad.problem}"
            self._warn([each], each.problem or other)
        unplaced = [each for each in pending if not each.disk_volume]
        self._tracker.release([volume_name(each.claim) for each in unplaced])
        await self._hints.clear(unplaced)
        # A source that is not ready yet soon will be.
        return _AWAIT_SOURCE_SECONDS if bad.claim.spec.data_source_ref else _REMIND_SECONDS

    def _warn(self, pending: _Claims, message: str) -> None:
        for each in pending:
            self._tracker.events.warning(storage.CLAIMS, each.claim, "ProvisioningFailed", message)
