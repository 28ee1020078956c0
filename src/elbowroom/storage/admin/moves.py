"""Plans `disks move` and `disks drain`, with the operator's own choice of a target."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from elbowroom.api import volumemove
from elbowroom.api.volumemove import VOLUME_MOVES, VolumeMove
from elbowroom.cluster import movable, wording
from elbowroom.cluster.movable import CannotMove, VolumeSet
from elbowroom.kube import errors
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.scheduling import volume_affinity
from elbowroom.storage.admin.plan import CommandPlan
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.controllers.move_targets import MoveTargets
from elbowroom.storage.model import persistent_volume
from elbowroom.storage.model.persistent_volume import handle_of
from elbowroom.storage.settings import DiskSettings

# Only for the estimate of the stop: the agents measure the real speed during the copy.
_ASSUMED_READ_SPEED = 500 * 2**20


@dataclass
class MovePlan(CommandPlan):
    # The moves to follow: those that run already, and then those that the steps create.
    moves: list[VolumeMove] = field(default_factory=list)


async def plan_move(client: Client, namespace: str, claims: Sequence[str], to: str) -> MovePlan:
    async with _planner(client) as planner:
        keys = [f"{namespace}/{name}" for name in claims]
        if not planner.follows_running_move(keys, to):
            try:
                await planner.add(movable.volume_set(planner.listers.lookups, keys), to)
            except CannotMove as refusal:
                planner.plan.blockers.append(str(refusal))
        return planner.plan


async def plan_drain(client: Client, node: str) -> MovePlan:
    async with _planner(client) as planner:
        listers, plan = planner.listers, planner.plan
        if (found := listers.nodes.get(node)) is None:
            raise errors.BadInput(f"node {node} does not exist")
        for move in listers.unfinished_moves[True]:
            if move.status.from_node == node:
                planner.follow(move)
        keys = [x for x in planner.claims_on(node) if not planner.follows_running_move([x], "")]
        for each in movable.volume_sets(listers.lookups, keys):
            if isinstance(each, CannotMove):
                plan.blockers.append(str(each))
                continue
            try:
                await planner.add(each, "")
            except CannotMove as refusal:
                claims = wording.listed([volume.claim.key for volume in each.volumes])
                plan.blockers.append(f"{refusal} (for {claims})")
        if plan.steps and not found.spec.unschedulable:
            plan.notes.append(f"New volumes can still come to the node: `kubectl cordon {node}`.")
        return plan


def expected_stop(moving: VolumeSet, thick_bytes: int) -> str:
    if not any(pod.spec.node_name for pod in moving.pods):
        return "no pod runs, so none is stopped"
    pods = wording.listed([pod.key for pod in moving.pods if pod.spec.node_name])
    last_pass = "the time to send what changed last, usually seconds"
    if thick_bytes:
        seconds, speed = -(-thick_bytes // _ASSUMED_READ_SPEED), wording.size(_ASSUMED_READ_SPEED)
        last_pass = f"about {seconds:,} s to read {wording.size(thick_bytes)} again, at {speed}/s"
    return f"pod {pods} is evicted; expected stop: its restart, and {last_pass}"


class _Planner:
    def __init__(self, tracker: CapacityTracker) -> None:
        self.plan = MovePlan("move these volumes, and stop their pods for the last changes")
        self.listers = tracker.listers
        self._tracker = tracker
        self._targets = MoveTargets(tracker, DiskSettings().scoring)

    def claims_on(self, node: str) -> list[str]:
        """Return the keys of the node's PVCs that can be asked to move, and note the others."""
        keys, notes = [], self.plan.notes
        for pv in sorted(self.listers.persistent_volumes, key=lambda pv: pv.name):
            if not self._is_on(pv, node):
                continue
            owner = pv.spec.claim_ref
            claim = self.listers.claims.get(owner.key) if owner else None
            if not (claim and owner and claim.uid == owner.uid):
                notes.append(f"PersistentVolume {pv.name} stays: it has no claim")
            elif not handle_of(pv):
                notes.append(f"claim {claim.key} stays: its volume is another driver's")
            elif movable.is_ephemeral(claim):
                notes.append(f"claim {claim.key} is not moved: it is deleted with its pod")
            else:
                keys.append(claim.key)
        return keys

    def follows_running_move(self, keys: Sequence[str], to: str) -> bool:
        """Follow the move that does this already, as after an interrupted command."""
        for move in self.listers.moves_by_claim[keys[0]]:
            suits = to in ("", move.status.to_node or move.spec.to_node)
            if suits and not move.finished and set(keys) <= set(move.claim_keys):
                self.follow(move)
                return True
        return False

    def follow(self, move: VolumeMove) -> None:
        if move not in self.plan.moves:
            self.plan.moves.append(move)
            self.plan.if_empty = "no new move is needed"
            claims = wording.listed(move.claim_keys)
            state = f": {move.message}" if move.message else ""
            self.plan.notes.append(f"VolumeMove {move.name} is moving {claims} already{state}")

    async def add(self, moving: VolumeSet, to: str) -> None:
        """Plan one move, and count its space and its pods against the later ones."""
        capacity, volumes = self._tracker.capacity, moving.volumes
        requests = [self._targets.request(x, f"{x.disk_volume.name}-planned") for x in volumes]
        await self._targets.check_templates(moving.pods)
        node = await self._targets.choose(moving, requests, to)
        capacity.hold(node, requests)
        self._targets.candidates.planned_moves += [(pod, node) for pod in moving.pods]
        pools = ((capacity.pool_of(x.disk_volume), x.disk_volume.status.size) for x in volumes)
        thick = sum(size for pool, size in pools if not (pool and pool.layout.thin_pool))
        total = sum(each.size for each in requests)
        size = ("" if thick == total else "at most ") + wording.size(total)
        claims = wording.listed([each.claim.key for each in volumes], volumemove.MAX_CLAIMS)
        text = f"move {claims} ({size}) from node {moving.node} to node {node}"
        text += "" if to else ", the best one now"
        names = [each.claim.name for each in volumes]
        body = volumemove.manifest(volumes[0].claim.metadata.namespace, names, to)

        async def create() -> None:
            self.plan.moves.append(await self._tracker.client.create(VOLUME_MOVES, body))

        self.plan.add(f"{text}; {expected_stop(moving, thick)}", create)

    def _is_on(self, pv: PersistentVolume, name: str) -> bool:
        for handle in handle_of(pv):
            volume = self.listers.disk_volumes.get(handle)
            spec = volume.spec if volume else persistent_volume.recorded_in(pv)
            return spec is not None and spec.node == name
        node, selector = self.listers.nodes.get(name), volume_affinity.required(pv)
        matches = node and selector and selector.matches(name, node.metadata.labels)
        return bool(matches) and volume_affinity.is_local(pv)


@contextlib.asynccontextmanager
async def _planner(client: Client) -> AsyncIterator[_Planner]:
    """Fill the operator's caches from one list each, and follow nothing."""
    caches = Caches(client)
    listers = Listers(caches, "default")
    for cache in caches:
        try:
            for item in (await client.list(cache.query)).complete():
                cache.assume(item)
        except (errors.NotFound, errors.Forbidden) as error:
            if cache is listers.moves or not cache.optional:
                raise errors.Failure(f"cannot list {cache.query}: {error}") from None
            cache.forbidden = str(error)
    tracker = CapacityTracker(client, Recorder(client, "elbowroom-disks"), listers)
    async with tracker.subscribed():
        yield _Planner(tracker)
