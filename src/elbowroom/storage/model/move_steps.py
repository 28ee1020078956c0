"""Decides the next step of a VolumeMove that has its target node."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto

from msgspec.structs import replace

from elbowroom.api.diskvolume import DiskVolume, Transfer
from elbowroom.cluster import wording
from elbowroom.cluster.movable import CannotMoveYet
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim
from elbowroom.storage.model.move_state import COMMITTED, MoveState, VolumeState, moved_from
from elbowroom.storage.model.persistent_volume import attributes_of

EVICTION_REFUSED, REQUEST_REFUSED = "EvictionRefused", "RequestRefused"
# How long a move waits without progress, in multiples of the operator's agent timeout: while its
# pods run, while they are stopped, and for a pod to shut down.
COPY_PATIENCE, STOP_PATIENCE, SHUTDOWN_PATIENCE = 5, 2, 30
# A pod that is made later than this after the switch was put on the source on purpose.
_STALE_SCHEDULER = timedelta(minutes=1)


@dataclass(frozen=True)
class Fail:
    """Before the commit, roll back. After it, end the move and keep both volumes."""

    reason: str
    message: str


@dataclass(frozen=True)
class Succeed:
    message: str


@dataclass(frozen=True)
class Wait:
    reason: str
    message: str
    # The step to take once `reason` and `progress` have not changed for `patience` agent timeouts.
    otherwise: Fail | Succeed | None = None
    patience: int = 0
    progress: Hashable = None


@dataclass(frozen=True)
class SetTransfers:
    wanted: list[tuple[DiskVolume, Transfer]]


@dataclass(frozen=True)
class Evict:
    pods: list[Pod]
    then: Wait


class Do(Enum):
    CREATE_TARGETS = auto()
    BEGIN_COPY = auto()
    BEGIN_STOP = auto()
    TAINT = auto()
    COMMIT = auto()
    SWITCH = auto()
    UNTAINT = auto()
    REMOVE_SOURCES = auto()
    ROLL_BACK = auto()


MoveStep = Do | SetTransfers | Evict | Wait | Fail | Succeed


def next_step(state: MoveState, bytes_per_second: int, other_traffic: int = 0) -> MoveStep:
    """`other_traffic` changes while other moves send from this node, whose agent may queue ours."""
    stage = state.move.status.stage
    if stage in COMMITTED:
        return Do.SWITCH if stage == "Switching" else _after_switch(state)
    if stage == "RollingBack":
        return Do.ROLL_BACK
    if failure := _failure(state):
        return failure
    if stage == "Reserving" and not all(each.target for each in state.volumes):
        return Do.CREATE_TARGETS
    # The seal keeps the data safe. The taint only saves an eviction, so it gives way to other pods.
    if stage == "Stopping" and state.is_tainted == state.source_is_needed:
        return Do.UNTAINT if state.is_tainted else Do.TAINT
    if wanted := _transfers(state, bytes_per_second):
        return SetTransfers(wanted)
    if stage == "Reserving":
        return Do.BEGIN_COPY
    return _copying(state, other_traffic) if stage == "Copying" else _stopping(state)


def stranded_pods(pv: PersistentVolume, pods: Iterable[Pod]) -> list[Pod]:
    """Return the PV's pods that were bound to its former node. They can never start there."""
    # The switch creates the PV anew.
    switched, node = pv.metadata.creation_timestamp, attributes_of(pv).get("node")
    if not (switched and node and moved_from(pv)):
        return []
    return [
        pod
        for pod in pods
        if pod.spec.node_name not in ("", node)
        and pod.status.phase == "Pending"
        and pod.controller
        and not pod.terminating
        and (pod.metadata.creation_timestamp or switched) <= switched + _STALE_SCHEDULER
    ]


def lost_claims(state: MoveState) -> list[PersistentVolumeClaim]:
    """Return the PVCs that have yet to bind their new PV."""
    claims = (each.claim for each in state.volumes if each.is_switched)
    return [claim for claim in claims if claim and claim.status.phase == "Lost"]


def rolled_back(state: MoveState) -> str:
    """Return the last message of a move that has been rolled back."""
    move, node = state.move, state.from_node
    message = f"{move.message}. Rolled back: nothing was moved from node {move.status.from_node}"
    if node and node.spec.unschedulable and move.status.stop_time:
        message += ", which is cordoned: uncordon it, or the pods cannot start again"
    return message


def _failure(state: MoveState) -> Fail | None:
    move, status = state.move, state.move.status
    if move.terminating:
        return Fail("Cancelled", "the VolumeMove was deleted")
    if state.refusal and not isinstance(state.refusal, CannotMoveYet):
        return Fail(state.refusal.reason, str(state.refusal))
    if state.to_node is None:
        return Fail("NodeNotFound", f"node {status.to_node} has been deleted")
    return next(filter(None, (_volume_failure(state, each) for each in state.volumes)), None)


def _volume_failure(state: MoveState, volume: VolumeState) -> Fail | None:
    move, entry, source, target = state.move, volume.entry, volume.source, volume.target
    claim, reserving = (
        f"claim {move.spec.namespace}/{entry.claim}",
        move.status.stage == "Reserving",
    )
    for name, found in ((entry.source, source), (entry.target, target)):
        transfer = found.spec.transfer if found else None
        unmarked = transfer is None and not (reserving and (found is source or found is None))
        if source is None or unmarked or (transfer and transfer.move != move.uid):
            message = f"a DiskVolume of {claim} was deleted or changed: {name}"
            return Fail("VolumeChanged", message)
    assert source
    if max(source.spec.size, source.status.size) > entry.size:
        return Fail("Resized", f"{claim} was expanded just as the move began")
    if target and (target.spec.removal or target.status.phase not in ("Pending", "Ready")):
        return Fail("TargetFailed", f"on node {target.spec.node}: {target.message}")
    ends = (move.status.to_node, volume.receiving), (move.status.from_node, volume.sending)
    for node, answer in ends:
        if answer and answer.phase == "Failed":
            return Fail("TransferFailed", f"{claim}, on node {node}: {answer.message}")
    return None


def _transfers(state: MoveState, bytes_per_second: int) -> list[tuple[DiskVolume, Transfer]]:
    """Return the changes that give each end its peer's certificate, and the source its orders."""
    uid, wanted = state.move.uid, []
    for each in state.volumes:
        assert each.source and each.target
        send = Transfer(uid, "Source", each.entry.target, max_bytes_per_second=bytes_per_second)
        send = replace(send, final=state.move.status.stage == "Stopping")
        certificate = each.sending.certificate if each.sending else ""
        receive = Transfer(uid, "Target", each.entry.source, certificate)
        # A target resets each connection until it has the source's certificate.
        accepts = each.target.spec.transfer == receive and each.target.status_is_current
        has_peer = each.source.spec.transfer and each.source.spec.transfer.peer_address
        if (answer := each.receiving) and (has_peer or (certificate and accepts)):
            send = replace(send, peer_certificate=answer.certificate, peer_address=answer.address)
        wanted += [(each.target, receive), (each.source, send)]
    return [(volume, transfer) for volume, transfer in wanted if volume.spec.transfer != transfer]


def _transferring(state: MoveState, reason: str, doing: str, patience: int, more: int = 0) -> Wait:
    """Wait for the agents, and give up if the copy makes no progress."""
    status, trouble = state.move.status, ""
    answers = [each.sending for each in state.volumes]
    if not all(each.receiving for each in state.volumes):
        trouble = f"waiting for the agent on node {status.to_node}"
    elif not all(answers):
        trouble = f"waiting for the agent on node {status.from_node}"
    elif stalled := [x for x in answers if x and x.stalled_since]:
        trouble = f"on node {status.from_node}: {stalled[0].message}"
    # Each retry after an error may change the phase, which is no progress.
    progress = [(x.phase, x.copied_bytes) if x and not x.stalled_since else None for x in answers]
    nodes = f"{status.from_node} and {status.to_node}"
    advice = trouble or f"check the agents on nodes {nodes}, and the network between them"
    stuck = Fail("Stalled", f"the copy makes no progress: {advice}")
    message = f"{doing}: {trouble}" if trouble else doing
    return Wait(reason, message, stuck, patience, (*progress, 0 if trouble else more))


def _copying(state: MoveState, other_traffic: int) -> MoveStep:
    status, answers = state.move.status, [each.sending for each in state.volumes]
    if not all(x and x.phase == "Synced" and not x.stalled_since for x in answers):
        doing = f"copying from node {status.from_node} to node {status.to_node}"
        return _transferring(state, "Copying", doing, COPY_PATIENCE, other_traffic)
    if state.refusal:
        return blocked(state.refusal.reason, str(state.refusal))
    return Do.BEGIN_STOP


def blocked(reason: str, message: str, patience: int = COPY_PATIENCE) -> Wait:
    """Wait for an obstacle to pass, and fail with the same words if it does not."""
    return Wait(reason, message, Fail(reason, message), patience)


def after_refusal(state: MoveState, error: str) -> Wait:
    """Wait after the API server has refused a step. Only a move that is not committed gives up."""
    move = state.move
    # A message that differs each time would call the reconciler again at once.
    known = move.reason == REQUEST_REFUSED
    message = move.message if known else f"the API server refuses the next step: {error}"
    if move.status.stage in COMMITTED:
        return Wait(REQUEST_REFUSED, message)
    return blocked(REQUEST_REFUSED, message, STOP_PATIENCE)


def _stopping(state: MoveState) -> MoveStep:
    answers = [each.sending for each in state.volumes]
    if not all(each and each.seal for each in answers):
        return _transferring(state, "Sealing", "closing the source to new mounts", STOP_PATIENCE)
    is_open = any(each and each.phase == "Sealed" for each in answers)
    # A Pending pod may have mounted the volume before the seal, for its init containers.
    pods = [x for x in state.pods_on_source if is_open or x.status.phase != "Pending"]
    if pods or is_open:
        running = [pod for pod in pods if pod.status.phase != "Pending"]
        wait = _until_closed(state, running)
        # A wait starts again whenever its reason changes, which the pods' owner can bring about.
        if running and wait.otherwise and state.stopping_for > SHUTDOWN_PATIENCE + STOP_PATIENCE:
            return wait.otherwise
        # Pending pods go last, since most are replacements, and would only be created again.
        evictable = [pod for pod in running or pods if not pod.terminating]
        return Evict(evictable, wait) if evictable else wait
    if all(x.source and x.target and x.target.is_verified_copy_of(x.source) for x in state.volumes):
        return Do.COMMIT
    return _transferring(state, "FinalPass", "sending the last changes", STOP_PATIENCE)


def _until_closed(state: MoveState, running: list[Pod]) -> Wait:
    node = state.move.status.from_node
    if running:
        names = wording.listed([pod.key for pod in running])
        stuck = Fail("PodNotStopped", f"pod {names} does not stop: check the kubelet on {node}")
        return Wait("StoppingPods", f"waiting for pod {names} to stop", stuck, SHUTDOWN_PATIENCE)
    stuck = Fail(
        "SourceInUse",
        f"a volume stays mounted or open on node {node}: its DiskVolume's status says where",
    )
    message = f"waiting for the kubelet on node {node} to unmount the volumes"
    return Wait("Unmounting", message, stuck, STOP_PATIENCE)


def _is_released(volume: VolumeState) -> bool:
    """Whether the PV names the target, and its agent is ready to mount it."""
    target = volume.target
    if target is None or target.spec.transfer:
        return False
    if target.spec.removal:
        # While the PVC exists, the source may be all that is left of its data.
        claim = volume.claim
        return claim is None or claim.spec.volume_name != volume.entry.persistent_volume
    ready = target.status_is_current and target.status.phase == "Ready"
    return ready and volume.is_switched and not target.status.transfer


def _after_switch(state: MoveState) -> MoveStep:
    status = state.move.status
    if state.is_tainted:
        return Do.UNTAINT
    if status.stage == "Releasing":
        if state.to_node and state.to_node.ready and all(map(_is_released, state.volumes)):
            return Do.REMOVE_SOURCES
        kept = f"the source is kept on node {status.from_node}"
        if state.to_node is None or any(not (x.target or x.pv) for x in state.volumes):
            lvs = wording.listed([f"{x.source_group}/{x.source}" for x in status.volumes])
            message = f"the target on node {status.to_node} was lost after the switch, and {kept}"
            return Fail("TargetLost", f"{message}: see `elbowroom disks adopt --lv` for {lvs}")
        message = f"switched; {kept} until the agent on node {status.to_node} has the volumes ready"
        return Wait("Releasing", message)
    moved = f"moved from node {status.from_node} to node {status.to_node}"
    if lost_claims(state):
        message = "waiting for kube-controller-manager to bind the claims again"
        return Wait("Binding", message, Succeed(f"{moved}; {message}"), COPY_PATIENCE)
    if left := [each.source for each in state.volumes if each.source and state.from_node]:
        later = Succeed(f"{moved}, whose agent has yet to remove the source")
        message = f"switched; removing the source from node {status.from_node}"
        return Wait("Cleaning", message, later, COPY_PATIENCE, len(left))
    return Succeed(moved)
