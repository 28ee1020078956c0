"""Checks a VolumeMove before it reserves its target, and again before it stops its pods."""

from collections.abc import Iterable

from msgspec.structs import replace

from elbowroom.api.volumemove import (
    DISRUPTION_BUDGET,
    FINALIZER,
    MovedVolume,
    VolumeMove,
    VolumeMoveStatus,
)
from elbowroom.cluster import movable
from elbowroom.cluster.movable import CannotMove, CannotMoveYet
from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.finalizers import set_finalizer
from elbowroom.kube.objects.pod import Pod
from elbowroom.storage.controllers import candidates
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.move_actions import MoveActions
from elbowroom.storage.controllers.move_status import MoveStatusWriter, with_reason
from elbowroom.storage.controllers.move_targets import MoveTargets
from elbowroom.storage.model import move_limits, move_state, move_steps
from elbowroom.storage.model.move_state import MoveState, VolumeState
from elbowroom.storage.model.move_steps import Wait
from elbowroom.storage.settings import DiskSettings

_NO_RIGHTS = "set disks.moves.enabled=true in the chart, or apply examples/disk-move-rbac.yaml"


async def evict(client: Client, pods: Iterable[Pod], dry_run: bool = False) -> Wait | None:
    """Evict the pods. Return the first refusal."""
    for pod in pods:
        try:
            await client.evict(pod, dry_run=dry_run)
        except errors.TooManyRequests as error:
            message = (
                f"pod {pod.key} may not be evicted: {str(error).rstrip('.')}. Make the other pods"
                f" Ready, or loosen the budget: see `kubectl get pdb -n {pod.metadata.namespace}`"
            )
            return Wait(DISRUPTION_BUDGET, message)
        except errors.ApiError as error:
            # As for missing RBAC, an admission webhook, or a pod with two budgets.
            return move_steps.blocked(
                move_steps.EVICTION_REFUSED, f"cannot evict pod {pod.key}: {error}"
            )
    return None


class MoveAdmission:
    def __init__(
        self,
        tracker: CapacityTracker,
        settings: DiskSettings,
        status: MoveStatusWriter,
        actions: MoveActions,
    ) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._most = settings.max_moves
        self._agent_seconds = settings.agent_seconds
        _, self._unscheduled, *_ = candidates.index_pods(tracker.listers.pods)
        self._status = status
        self._actions = actions
        self._targets = MoveTargets(tracker, settings.scoring)

    def observe(self, move: VolumeMove) -> MoveState:
        listers, status = self._listers, move.status
        volumes = [
            VolumeState(
                each,
                listers.claims.get(f"{move.spec.namespace}/{each.claim}"),
                listers.persistent_volumes.get(each.persistent_volume),
                listers.disk_volumes.get(each.source),
                listers.disk_volumes.get(each.target),
            )
            for each in status.volumes
        ]
        users = (pod for key in move.claim_keys for pod in listers.pods_by_claim[key])
        pods = {pod.key: pod for pod in users if not pod.status.finished}
        nodes = listers.nodes.get(status.from_node), listers.nodes.get(status.to_node)
        undecided = status.stage in ("Reserving", "Copying", "Stopping")
        refusal = self._refusal(move) if undecided else None
        needed, stopping_for = False, 0.0
        if status.stage == "Stopping" and status.stop_time:
            needed = self._is_awaited(status.from_node)
            seconds = (self._tracker.clock() - status.stop_time).total_seconds()
            stopping_for = seconds / self._agent_seconds
        ordered = [pods[x] for x in sorted(pods)]
        return MoveState(move, volumes, ordered, *nodes, refusal, needed, stopping_for)

    def _is_awaited(self, node: str) -> bool:
        """Whether an unscheduled pod has a volume on the node that no move is about to switch."""
        listers = self._listers
        for claim in (x for pod in self._unscheduled[True] for x in listers.claims_of(pod)):
            volume = listers.disk_volume_of(claim)
            if volume and volume.spec.node == node:
                stages = {move.status.stage for move in listers.moves_by_claim[claim.key]}
                if stages.isdisjoint(("Stopping", "Switching")):
                    return True
        return False

    def _volume_set(self, move: VolumeMove) -> movable.VolumeSet:
        moving = movable.volume_set(self._listers.lookups, move.claim_keys, move)
        for each in moving.volumes:
            for other in self._listers.by_handle[each.disk_volume.name]:
                if other.name != each.pv.name:
                    raise CannotMove(
                        f"PersistentVolume {other.name} names the volume of claim {each.claim.key}"
                        " too, and would lose it: set its policy to Retain, and delete it",
                        "SharedVolume",
                    )
        return moving

    def _refusal(self, move: VolumeMove) -> CannotMove | None:
        try:
            moving = self._volume_set(move)
        except CannotMove as refusal:
            return refusal.with_traceback(None)
        sources = {each.source for each in move.status.volumes}
        for each in moving.volumes:
            if each.disk_volume.name not in sources:
                message = f"claim {each.claim.key} must move too, and was not there at the start"
                return CannotMove(message, "ClaimsChanged")
        return None

    async def start(self, move: VolumeMove) -> Wait | None:
        """Choose the target and reserve its space, or return why not. May raise CannotMove."""
        tracker, listers = self._tracker, self._listers
        moving = self._volume_set(move)
        for each in moving.volumes:
            if each.disk_volume.spec.transfer or listers.switching[each.disk_volume.name]:
                message = f"the last move of claim {each.claim.key} is being cleaned up"
                raise CannotMoveYet(message, "OverlappingMove")
        if wait := move_limits.wait_to_start(move, listers.unfinished_moves[True], self._most):
            return wait
        await self._check_templates(moving.pods)
        if FINALIZER not in move.metadata.finalizers:
            await set_finalizer(tracker.client, listers.moves, move, FINALIZER, True)
            return None
        # In the order of their names, which is also the order of a roll-back.
        named = {move_state.target_name(each.claim, move): each for each in moving.volumes}
        requests = [self._targets.request(named[name], name) for name in sorted(named)]
        node = await self._targets.choose(
            moving, requests, move.spec.to_node, move.spec.candidate_nodes
        )
        entries = []
        for request in requests:
            bound, pool = named[request.volume], tracker.capacity.node_pools(node)[request.pool]
            entry = MovedVolume(
                claim=bound.claim.name,
                persistent_volume=bound.pv.name,
                source=bound.disk_volume.name,
                source_group=bound.disk_volume.spec.volume_group,
                target=request.volume,
                target_group=pool.group,
                pool=request.pool,
                size=request.size,
            )
            entries.append(entry)
        status = VolumeMoveStatus(
            phase="Copying",
            stage="Reserving",
            from_node=moving.node,
            to_node=node,
            total_bytes=sum(each.size for each in entries),
            volumes=entries,
        )
        tracker.hold(node, requests)
        try:
            message = f"reserving space on node {node}"
            move = await self._status.save(move, with_reason(status, "Reserving", message))
            state = self.observe(move)
            if move_steps.next_step(state, 0) is move_steps.Do.CREATE_TARGETS:
                await self._actions.create_targets(state)
        except CannotMove as refusal:
            # The next reconcile meets it again, with the stored move.
            raise errors.Conflict(409, str(refusal)) from None
        finally:
            tracker.release(list(named))
        return None

    async def begin_stop(self, state: MoveState) -> Wait | None:
        """Go on to stop the pods, or return why not yet. May raise CannotMove."""
        move, listers = state.move, self._listers
        pods = [pod for pod in state.pods_on_source if not pod.terminating]
        if wait := await evict(self._tracker.client, pods, dry_run=True):
            return wait
        if wait := move_limits.wait_to_stop(move, listers.unfinished_moves[True], self._most):
            return wait
        if refusal := self._targets.why_not_on(
            move.status.to_node, move.status.from_node, state.pods
        ):
            return move_steps.blocked(refusal.reason, str(refusal))
        await self._check_templates(pods)
        now = self._tracker.clock().replace(microsecond=0)
        status = replace(state.progress, phase="Switching", stage="Stopping", stop_time=now)
        await self._status.save(move, with_reason(status, "Copied", "stopping the pods"))
        return None

    async def _check_templates(self, pods: list[Pod]) -> None:
        try:
            await self._targets.check_templates(pods)
        except errors.Forbidden as error:
            raise CannotMove(f"{error}: {_NO_RIGHTS}", "MovesNotEnabled") from None
