"""What may move, and which step comes next, without a cluster."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import DiskVolume, DiskVolumeSpec, Transfer, TransferStatus
from elbowroom.api.volumemove import TAINT_PREFIX, MovedVolume, VolumeMove, VolumeMoveSpec
from elbowroom.cluster.movable import CannotMove, CannotMoveYet
from elbowroom.kube import meta
from elbowroom.kube.meta import Condition, ObjectMeta
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim
from elbowroom.storage.admin.change_driver import why_not_undone
from elbowroom.storage.admin.journal import VolumeEntry
from elbowroom.storage.model import move_limits, move_state, persistent_volume
from elbowroom.storage.model.move_state import MoveState, VolumeState
from elbowroom.storage.model.move_steps import (
    Do,
    Evict,
    Fail,
    SetTransfers,
    Wait,
    after_refusal,
    next_step,
    stranded_pods,
)
from tests.support import workloads

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def move(stage, name="m", namespace="shop", reason="", age=0, **spec):
    names = ObjectMeta(name, uid=name, creation_timestamp=NOW - timedelta(seconds=age))
    made = VolumeMove(names, spec=VolumeMoveSpec(namespace, ["a"], **spec))
    made.status.stage, made.status.from_node, made.status.to_node = stage, "old", "new"
    made.status.conditions = [Condition.of("Ready", False, reason, "")]
    return made


def end(name, node, transfer, **answer):
    made = DiskVolume(ObjectMeta(name), spec=DiskVolumeSpec(node, "ssd", "ssd", 8))
    made.spec.transfer, made.status.phase, made.status.size = transfer, "Ready", 8
    made.status.transfer = TransferStatus("m", certificate=f"of {name}", **answer)
    return made


def pv_on(handle):
    csi = {"driver": DRIVER, "volumeHandle": handle}
    return meta.convert({"spec": {"csi": csi}}, PersistentVolume)


def volume(claim, final):
    """A verified pair, if `final`, and otherwise one that is synced."""
    entry = MovedVolume(claim, f"pv-{claim}", f"{claim}1", "ssd", f"{claim}2", "ssd", "ssd", 8)
    send = Transfer("m", "Source", entry.target, f"of {entry.target}", "10.0.0.2:9256", final)
    receive = Transfer("m", "Target", entry.source, f"of {entry.source}")
    answer = {"phase": "Done", "seal": "s"} if final else {"phase": "Synced"}
    source = end(entry.source, "old", send, **answer)
    target = end(entry.target, "new", receive, address="10.0.0.2:9256", **answer)
    return VolumeState(entry, None, pv_on(entry.source), source, target)


def state(stage, pods=(), refusal=None, tainted=None):
    volumes = [volume(claim, stage not in ("Reserving", "Copying")) for claim in "ab"]
    made = move(stage)
    made.status.volumes = [each.entry for each in volumes]
    tainted = stage == "Stopping" if tainted is None else tainted
    taints = [{"key": f"{TAINT_PREFIX}m", "effect": "NoSchedule"}] if tainted else []
    old = meta.convert({"spec": {"taints": taints}}, Node)
    return MoveState(
        made, volumes, list(pods), old, meta.convert(workloads.node("new"), Node), refusal
    )


def pod(phase, node="old", owned=True, created=NOW, terminating=False):
    names = {"name": "db-0", "namespace": "shop", "creationTimestamp": meta.timestamp(created)}
    names["ownerReferences"] = [{"kind": "StatefulSet", "controller": True}] if owned else []
    names["deletionTimestamp"] = meta.timestamp(NOW) if terminating else None
    body = {"metadata": names, "spec": {"nodeName": node}, "status": {"phase": phase}}
    return meta.convert(body, Pod)


def with_second(found, **changes):
    found.volumes[1] = VolumeState(**vars(found.volumes[1]) | changes)
    return found


def test_the_stop_begins_only_when_every_volume_is_synced():
    found = state("Copying")
    assert next_step(found, 0) is Do.BEGIN_STOP
    found.volumes[1].sending.phase = "Copying"
    assert next_step(found, 0).reason == "Copying"


def test_the_node_is_tainted_before_the_seal_and_the_seal_is_there_before_the_eviction():
    found = state("Stopping", [pod("Running")], tainted=False)
    for each in found.volumes:
        each.source.spec.transfer.final, each.sending.seal, each.sending.phase = False, "", "Synced"
    assert next_step(found, 0) is Do.TAINT
    found = MoveState(**vars(found) | {"from_node": state("Stopping").from_node})
    for source, transfer in next_step(found, 0).wanted:
        source.spec.transfer = transfer
    assert all(each.source.spec.transfer.final for each in found.volumes)
    found.volumes[0].sending.seal = "s"
    assert next_step(found, 0).reason == "Sealing"
    found.volumes[1].sending.seal = "s"
    assert next_step(found, 0).pods == found.pods


@pytest.mark.parametrize(
    ("side", "field", "value"),
    [
        ("receiving", "phase", "Finishing"),
        ("receiving", "seal", "an earlier one"),
        ("receiving", "move", "another"),
        ("sending", "seal", "a later one"),
        ("sending", "phase", "Sealed"),
    ],
)
def test_one_unverified_volume_keeps_all_from_the_commit(side, field, value):
    found = state("Stopping")
    assert next_step(found, 0) is Do.COMMIT
    setattr(getattr(found.volumes[1], side), field, value)
    assert isinstance(next_step(found, 0), Wait | SetTransfers)


def test_a_pod_that_still_runs_on_the_source_keeps_the_move_from_the_commit():
    step = next_step(state("Stopping", [pod("Running", terminating=True)]), 0)
    assert (step.reason, step.otherwise.reason) == ("StoppingPods", "PodNotStopped")


def test_a_pending_pod_is_evicted_only_while_it_may_keep_the_volume_staged():
    found = state("Stopping", [pod("Pending"), pod("Pending", node="")])
    assert next_step(found, 0) is Do.COMMIT
    found.volumes[0].sending.phase = "Sealed"
    step = next_step(found, 0)
    assert isinstance(step, Evict) and step.pods == found.pods[:1]


def test_a_replacement_is_not_evicted_while_the_old_pod_shuts_down():
    found = state("Stopping", [pod("Running", terminating=True), pod("Pending")])
    found.volumes[0].sending.phase = "Sealed"
    assert next_step(found, 0).reason == "StoppingPods"


def test_pods_that_keep_coming_back_end_the_stop_but_a_long_final_pass_does_not():
    def after(timeouts, *pods):
        found = state("Stopping", pods)
        found.volumes[0].receiving.phase = "Copying"
        return next_step(MoveState(**vars(found) | {"stopping_for": timeouts}), 0)

    assert isinstance(after(32, pod("Running")), Evict)
    late = after(33, pod("Running"))
    assert isinstance(late, Fail) and late.reason == "PodNotStopped"
    assert after(33).reason == "FinalPass"


@pytest.mark.parametrize(("tainted", "step"), [(True, Do.UNTAINT), (False, Do.COMMIT)])
def test_the_stop_goes_on_without_the_taint_if_another_pod_needs_the_node(tainted, step):
    found = state("Stopping", tainted=tainted)
    assert next_step(MoveState(**vars(found) | {"source_is_needed": True}), 0) is step


def test_a_refused_request_fails_the_move_only_before_the_commit():
    assert after_refusal(state("Stopping"), "denied").otherwise.reason == "RequestRefused"
    assert after_refusal(state("Switching"), "denied").otherwise is None


def test_a_restarted_agent_gets_its_peer_the_new_certificate_and_address():
    found = state("Copying")
    found.volumes[0].receiving.certificate, found.volumes[0].receiving.address = "new", "[::1]:1"
    [(source, transfer)] = next_step(found, 0).wanted
    assert (source.name, transfer.peer_certificate, transfer.peer_address) == (
        "a1",
        "new",
        "[::1]:1",
    )


def test_a_source_connects_only_once_the_target_has_its_certificate():
    found = state("Copying")
    source, target = found.volumes[0].source, found.volumes[0].target
    source.spec.transfer, found.volumes[0].sending.phase = Transfer("m", "Source", "a2"), "Waiting"
    target.spec.transfer = Transfer("m", "Target", "a1")
    [(first, transfer)] = next_step(found, 0).wanted
    assert (first.name, transfer.peer_certificate) == ("a2", "of a1")
    target.spec.transfer, target.metadata.generation = transfer, 2
    assert isinstance(next_step(found, 0), Wait)
    target.status.observed_generation = 2
    [(second, transfer)] = next_step(found, 0).wanted
    assert (second.name, transfer.peer_address) == ("a1", "10.0.0.2:9256")


def test_retries_after_an_error_are_not_progress():
    def progress(phase, copied, stalled):
        found = state("Copying")
        answer = found.volumes[0].sending
        answer.phase, answer.copied_bytes, answer.stalled_since = phase, copied, stalled
        return next_step(found, 0).progress

    assert progress("Waiting", 0, NOW) == progress("Copying", 1, NOW)
    assert progress("Copying", 0, None) != progress("Copying", 1, None)


def cancelled(found):
    found.move.metadata.deletion_timestamp = NOW
    return found


def grown(found):
    found.volumes[1].source.spec.size = 12
    return found


def rebuilt(found):
    found.volumes[1].source.spec.transfer = None
    return found


def refused(found):
    return MoveState(**vars(found) | {"refusal": CannotMove("gone", "ClaimDeleted")})


def failed_transfer(found):
    found.volumes[1].receiving.phase = "Failed"
    return found


HARMS = [
    (cancelled, "Cancelled"),
    (grown, "Resized"),
    (rebuilt, "VolumeChanged"),
    (refused, "ClaimDeleted"),
    (failed_transfer, "TransferFailed"),
    (lambda found: with_second(found, target=None), "VolumeChanged"),
    (lambda found: MoveState(**vars(found) | {"to_node": None}), "NodeNotFound"),
]


@pytest.mark.parametrize(("harm", "reason"), HARMS)
def test_a_fault_fails_the_move_before_the_commit_and_not_after(harm, reason):
    for stage in ("Copying", "Stopping"):
        step = next_step(harm(state(stage)), 0)
        assert isinstance(step, Fail) and step.reason == reason
    assert next_step(harm(state("Switching")), 0) is Do.SWITCH


def test_a_node_that_is_not_ready_delays_the_stop():
    step = next_step(state("Copying", refusal=CannotMoveYet("down", "NodeNotReady")), 0)
    assert (step.reason, step.otherwise) == ("NodeNotReady", Fail("NodeNotReady", "down"))


def released():
    found = state("Releasing")
    for index, each in enumerate(found.volumes):
        each.target.spec.transfer = each.target.status.transfer = None
        found.volumes[index] = VolumeState(**vars(each) | {"pv": pv_on(each.entry.target)})
    return found


def test_the_source_is_removed_only_when_every_target_is_ready_and_named_by_its_pv():
    assert next_step(released(), 0) is Do.REMOVE_SOURCES
    unanswered, lost, unreleased = released(), released(), released()
    unanswered.volumes[1].target.metadata.generation = 2
    lost.volumes[1].target.status.phase = "Lost"
    unreleased.volumes[1].target.status.transfer = TransferStatus("m")
    unswitched = with_second(released(), pv=pv_on("b1"))
    down = MoveState(**vars(released()) | {"to_node": Node()})
    absent = with_second(released(), target=None)
    for found in (unanswered, lost, unreleased, unswitched, down, absent):
        step = next_step(found, 0)
        assert (step.reason, step.otherwise) == ("Releasing", None)


@pytest.mark.parametrize(("bound_to", "kept"), [("pv-b", True), ("", False), (None, False)])
def test_a_target_that_is_being_removed_frees_its_source_only_if_the_claim_is_gone(bound_to, kept):
    """An operator of a release without moves takes an unreleased target for a failed create."""
    body = {"spec": {"volumeName": bound_to}}
    claim = None if bound_to is None else meta.convert(body, PersistentVolumeClaim)
    found = with_second(released(), claim=claim)
    found.volumes[1].target.spec.removal = "IfUnused"
    assert (next_step(found, 0) is not Do.REMOVE_SOURCES) == kept


def test_the_source_is_kept_if_the_target_is_retired():
    step = next_step(with_second(released(), target=None, pv=None), 0)
    assert step.reason == "TargetLost" and "ssd/a1, ssd/b1" in step.message


def test_only_a_replacement_that_was_bound_to_the_source_during_the_stop_is_evicted():
    later = NOW + timedelta(minutes=2)
    spec = persistent_volume.location("a2", DiskVolumeSpec("new", "ssd", "ssd", 1), "")
    pv = meta.convert({"metadata": {"creationTimestamp": NOW}, "spec": spec}, PersistentVolume)
    others = pod("Pending", "new"), pod("Pending", owned=False), pod("Pending", created=later)
    pods = [pod("Pending"), *others, pod("Pending", ""), pod("Running")]
    assert stranded_pods(pv, pods) == []
    pv.metadata.annotations = {"elbowroom.dev/moved-from": "a1"}
    assert stranded_pods(pv, pods) == pods[:1]


@pytest.mark.parametrize("stage", ["Stopping", "RollingBack"])
def test_a_commit_that_landed_late_overrides_the_status(stage):
    target = volume("a", True).target
    target.metadata.annotations = {
        move_state.SWITCH: move_state.switch_record(state("Switching").move)
    }
    recorded = move_state.recorded_move(target)
    assert move_state.current_move(move(stage), recorded).status.stage == "Switching"
    assert move_state.current_move(None, recorded).status.volumes[1].target == "b2"
    assert move_state.current_move(move("Cleaning"), recorded).status.stage == "Cleaning"


def test_moves_start_oldest_first_and_one_that_waits_for_a_budget_leaves_its_slot():
    old, new = move(None, "z", reason="Queued", age=9), move(None, "a", reason="Queued")
    running, held = move("Copying", "r"), move("Copying", "h", reason="DisruptionBudget")
    every = [old, new, running, held, move("Cleaning", "c")]
    assert move_limits.wait_to_start(old, every, 2) is None
    assert move_limits.wait_to_start(new, every, 2).reason == "Queued"
    assert move_limits.wait_to_start(old, every, 1).reason == "Queued"
    assert move_limits.wait_to_stop(held, every, 1).reason == "Queued"
    assert move_limits.wait_to_stop(running, every, 1) is None


def test_one_move_in_a_namespace_stops_its_pods_at_a_time():
    ours, stopping = move("Copying"), move("Stopping", "other")
    assert move_limits.wait_to_stop(ours, [ours, stopping], 5).reason == "WaitingForTurn"
    elsewhere = replace(stopping, spec=VolumeMoveSpec("blog", ["a"]))
    assert move_limits.wait_to_stop(ours, [ours, elsewhere], 5) is None


@pytest.mark.parametrize(
    ("asked", "default", "each"), [("2Mi", 8, 2**20), (None, 8, 4), (None, 0, 0), (1, 0, 1)]
)
def test_the_volumes_share_the_bandwidth(asked, default, each):
    found = state("Copying").move
    found.spec.max_bytes_per_second = asked
    assert move_limits.bytes_per_second(found, default) == each


def test_a_relocated_pv_keeps_all_else_and_rebuilds_the_new_disk_volume():
    old = DiskVolumeSpec("old", "ssd", "vg1", 8)
    spec = persistent_volume.location("pv", old, "xfs") | {"mountOptions": ["noatime"]}
    spec["csi"]["volumeAttributes"]["rootMode"] = "2777"
    manifest = {"metadata": {"name": "pv"}, "spec": spec}
    new = persistent_volume.relocated(
        manifest, "copy", replace(old, node="new", volume_group="vg2")
    )
    pv = meta.convert(new, PersistentVolume)
    assert (pv.spec.csi.fs_type, pv.spec.mount_options) == ("xfs", ("noatime",))
    assert (pv.spec.csi.volume_handle, pv.spec.csi.volume_attributes["rootMode"]) == (
        "copy",
        "2777",
    )
    rebuilt = persistent_volume.recorded_in(pv)
    assert (rebuilt.node, rebuilt.volume_group, rebuilt.persistent_volume) == ("new", "vg2", "pv")


def test_topolvm_cannot_take_back_a_volume_that_moves_or_has_moved():
    pair = volume("a", final=False)
    entry = VolumeEntry("a1", "topolvm.io", "ssd", "theirs", pair.source.spec)
    assert why_not_undone(entry, pv_on("a1"), None) is None
    assert "is being moved" in why_not_undone(entry, pv_on("a1"), pair.source)
    assert "has moved" in why_not_undone(entry, pv_on("a2"), None)
