"""Decides how the volumes leave the draining nodes of all groups, one pod's at a time.

It knows no provider. It acts on each member in the phase Draining that still has volumes, if its
group has `localVolumes: Move`, and cancels the moves of any other node. It destroys nothing: the
provider does that once `scale_down.deletion_blocker` allows it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import MOVING_VOLUMES, Member
from elbowroom.api.volumemove import DISRUPTION_BUDGET, VolumeMove
from elbowroom.cluster import movable, wording
from elbowroom.cluster.movable import VolumeSet
from elbowroom.kube import meta
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.pod import Pod
from elbowroom.nodegroups.model import move_records, move_turns, scale_down
from elbowroom.nodegroups.model.move_records import MoveRecord
from elbowroom.nodegroups.model.move_targets import MoveTargets
from elbowroom.nodegroups.model.state import ClusterState, VolumeState
from elbowroom.scheduling.eviction import is_healthy
from elbowroom.scheduling.pods import is_pending

BLOCKED, FAILED, NOT_READY = "VolumeMoveBlocked", "VolumeMoveFailed", "MovedPodNotReady"
_KEPT = timedelta(days=1)
_BEFORE_THE_STOP = (None, "Reserving", "Copying")


@dataclass
class Evacuation:
    """The writes of one pass, in their order. Each is safe to repeat."""

    uncordon: list[str] = field(default_factory=list)
    settle: list[VolumeMove] = field(default_factory=list)
    # Deleting a move cancels it, unless it has switched.
    delete: list[VolumeMove] = field(default_factory=list)
    retarget: list[tuple[VolumeMove, list[str]]] = field(default_factory=list)
    cordon: list[str] = field(default_factory=list)
    create: Json | None = None
    # By node, what it waits for.
    waits: dict[str, ConditionError] = field(default_factory=dict)


def draining(groups: Iterable[NodeGroup]) -> Iterator[tuple[NodeGroup, Member]]:
    for group in sorted(groups, key=lambda group: group.name):
        retained = group.terminating and group.spec.deletion_policy != "Delete"
        if group.moves_volumes and not retained:
            yield from ((group, x) for x in group.status.members if x.phase == "Draining")


@dataclass
class Planner:
    cluster: ClusterState
    volumes: VolumeState
    groups: Sequence[NodeGroup]
    moves: Sequence[VolumeMove]
    targets: MoveTargets
    now: datetime
    _plan: Evacuation = field(default_factory=Evacuation)
    _records: list[MoveRecord] = field(default_factory=list)
    # The moves that have yet to settle.
    _open: list[MoveRecord] = field(default_factory=list)

    def plan(self) -> Evacuation:
        found = draining(self.groups)
        leaving = {x.name: (group, x) for group, x in found if self.volumes.kept_on(x.name)}
        self._records = list(filter(None, map(MoveRecord.of, self.moves)))
        self._records.sort(key=lambda record: (len(record.move.name), record.move.name))
        for record in self._records:
            self._review(record, record.node in leaving)
        # A node that has begun is finished first, since each node that is left frees a surge VM.
        begun = {record.node for record in self._records}
        for name in sorted(leaving, key=lambda name: name not in begun):
            self._advance(*leaving[name])
        return self._plan

    def _review(self, record: MoveRecord, node_leaves: bool) -> None:
        move, plan = record.move, self._plan
        if move.finished and record.settled:
            retried = record is not self._last_of(move.claim_keys, record.node)
            if self.now > record.settled + _KEPT or (retried and move.status.phase == "Failed"):
                plan.delete.append(move)
            return
        if move.finished:
            # Undoing a roll must not wait for the pod that it is undone for.
            if not node_leaves or move_turns.has_settled(record, self._pods_of(move), self.now):
                plan.settle.append(move)
                return
        elif not move.terminating and not (node_leaves and self._is_wanted(record)):
            plan.delete.append(move)
        self._open.append(record)

    def _is_wanted(self, record: MoveRecord) -> bool:
        move = record.move
        if move.status.stage not in _BEFORE_THE_STOP:
            return True
        kept = {volume.name for volume in self.volumes.kept_on(record.node)}
        return move.status.to_node not in self.targets.leaving and bool(kept & {*move.claim_keys})

    def _advance(self, group: NodeGroup, member: Member) -> None:
        name, plan = member.name, self._plan
        current = next((record for record in self._open if record.node == name), None)
        wait, cordon = (
            self._follow(group, member, current) if current else self._start(group, member)
        )
        plan.waits[name] = wait
        if node := self.cluster.node(name):
            # A pod cannot start away from its volumes, so a cordon must not outlast the work.
            if cordon is False or self._strands_a_pod(name):
                plan.uncordon += [name] if node.cordoned_by_us else []
            elif cordon and not node.cordoned:
                plan.cordon.append(name)

    def _follow(
        self, group: NodeGroup, member: Member, record: MoveRecord
    ) -> tuple[ConditionError, bool]:
        """Say what the node's open move waits for, and whether the node should be cordoned."""
        move = record.move
        what = f"VolumeMove {move.name} of {wording.listed(move.claim_keys, 3)}"
        if move.status.phase == "Failed":
            return ConditionError(f"{what} failed: {move.message}", FAILED), False
        if move.finished:
            return self._await_pods(move), not move_turns.is_stuck(move, self.now)
        widens = move.status.stage is None and self._retarget(group, member, move)
        if move_turns.has_no_target(move):
            message = f"{what} cannot leave {member.name}: {move.message}"
            return ConditionError(message, MOVING_VOLUMES if widens else BLOCKED), False
        blocked = move.reason == DISRUPTION_BUDGET
        blocked |= move.status.stage is None and move_turns.is_stuck(move, self.now)
        message = f"{what}: {move.message or 'waiting for the disks part of the operator'}"
        wait = ConditionError(message, BLOCKED if blocked else MOVING_VOLUMES)
        return wait, move.status.stage != "RollingBack"

    def _await_pods(self, move: VolumeMove) -> ConditionError:
        pods = wording.listed([pod.key for pod in self._pods_of(move)], 3)
        whom = f"pod {pods}" if pods else f"the pod of {move.claim_keys[0]}"
        message = f"waiting for {whom} to be Ready on {move.status.to_node}"
        if not move_turns.is_stuck(move, self.now):
            return ConditionError(message, MOVING_VOLUMES)
        advice = f"mend it, undo the change, or delete VolumeMove {move.name} to stop waiting"
        return ConditionError(f"{message}: {advice}", NOT_READY)

    def _retarget(self, group: NodeGroup, member: Member, move: VolumeMove) -> bool:
        """Keep a Pending move's candidates current. Return whether it has more to try."""
        choices = self.targets.choices(group, member, bool(self._pods_of(move)))
        present = move.spec.candidate_nodes
        wanted = sorted({*present} & {*choices[-1]}) if choices else []
        awaited = self.targets.awaited(group, self.now)
        if move_turns.is_refused(move) or not wanted:
            allowed = choices[:1] if awaited else choices
            wanted = next((each for each in allowed if not {*each} <= {*present}), wanted)
        if not wanted:
            self._plan.delete += [] if move.terminating else [move]
        elif wanted != present:
            self._plan.retarget.append((move, wanted))
        return bool(awaited) or wanted != present or not move_turns.is_refused(move)

    def _start(self, group: NodeGroup, member: Member) -> tuple[ConditionError, bool | None]:
        """Start the node's next move, or say why not. None leaves the cordon as it is."""
        name = member.name
        if blocker := scale_down.drain_blocker(self.cluster, group, name):
            return blocker, False
        found = self.volumes.sets_on(name)
        sets = [each for each in found if isinstance(each, VolumeSet)]
        if found and not sets:
            return ConditionError(f"{name} waits: {found[0]}", MOVING_VOLUMES), False
        if not sets:
            node, held = self.cluster.node(name), scale_down.deletion_blocker(self.cluster, name)
            if held and node and not node.ready:
                # Its agent cannot remove what the moves have left.
                return held, None
            names = wording.listed(self.cluster.local_volumes(name), 3)
            return ConditionError(f"{name} waits for {names} to go", MOVING_VOLUMES), None
        waits = []
        for moving in sets:
            if (wait := self._try(group, member, moving)) is None:
                return ConditionError(f"moving {_names(moving)} from {name}", MOVING_VOLUMES), True
            waits.append(wait)
        return min(waits, key=lambda wait: wait.reason == MOVING_VOLUMES), False

    def _try(self, group: NodeGroup, member: Member, moving: VolumeSet) -> ConditionError | None:
        keys, names = [each.claim.key for each in moving.volumes], _names(moving)
        last = self._last_of(keys, member.name)
        failed = last if last and last.move.status.phase == "Failed" else None
        if failed and self.now < (due := move_turns.retry_time(failed, self.now)):
            again = f"attempt {failed.attempt} failed, and another follows"
            again += f" from {meta.timestamp(due)}" if failed.settled else ""
            message = f"{names} did not move from {member.name}: {failed.move.message}; {again}"
            return ConditionError(message, FAILED)
        if ahead := self._ahead(group, moving.volumes[0].claim.metadata.namespace):
            return ConditionError(f"{member.name} waits for {ahead}", MOVING_VOLUMES)
        if all(map(is_healthy, moving.pods)):
            for other in (x for pod in moving.pods for x in self.volumes.unready_replicas(pod)):
                message = f"{names} will move once pod {other.key}, another replica, is Ready"
                return ConditionError(message, BLOCKED)
        if awaited := self.targets.awaited(group, self.now):
            message = f"{member.name} waits for {wording.listed(awaited, 3)} and its disks"
            return ConditionError(message, MOVING_VOLUMES)
        choices = self.targets.choices(group, member, bool(moving.pods))
        if not choices:
            advice = "add one to the group, or choose one with `elbowroom disks move --to`"
            return ConditionError(f"no node can take {names} from {member.name}: {advice}", BLOCKED)
        name, attempt = move_records.next_name(self.moves), failed.attempt + 1 if failed else 1
        self._plan.create = move_records.manifest(name, group.name, moving, attempt, choices[0])
        return None

    def _ahead(self, group: NodeGroup, namespace: str) -> str:
        """Name the move whose turn it is. Empty if a move in this namespace may start."""
        if self._plan.create:
            return f"VolumeMove {self._plan.create['metadata']['name']}"
        ahead = [
            each.move
            for each in self._open
            if each.group == group.name
            or each.move.spec.namespace == namespace
            or not move_turns.is_stuck(each.move, self.now)
        ]
        started = (move for move in self.moves if move.status.stage and not move.finished)
        ahead += [move for move in started if move.spec.namespace == namespace]
        return f"VolumeMove {ahead[0].name}" if ahead else ""

    def _strands_a_pod(self, node: str) -> bool:
        """Whether a pod waits to be scheduled to its volume here, and no move has stopped it."""
        find = self.volumes.lookups
        for volume in self.volumes.on(node):
            moves = (move for move in find.moves_of(volume.name) if not move.finished)
            stopped = any(move.status.stage not in _BEFORE_THE_STOP for move in moves)
            if not stopped and any(map(is_pending, find.pods_using(volume.name))):
                return True
        return False

    def _last_of(self, claims: Iterable[str], node: str) -> MoveRecord | None:
        keys, newest_first = set(claims), reversed(self._records)
        return next(
            (x for x in newest_first if x.node == node and keys & {*x.move.claim_keys}), None
        )

    def _pods_of(self, move: VolumeMove) -> list[Pod]:
        return movable.together(self.volumes.lookups, move.claim_keys)[1]


def _names(moving: VolumeSet) -> str:
    return wording.listed([each.claim.key for each in moving.volumes], 3)
