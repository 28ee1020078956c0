"""What `why`, `status` and `doctor` say while a volume moves."""

import pytest

from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.status import waiting_pods
from tests.reports.why.asking import ask, bound, cluster, local_volume, refused, warning
from tests.support.snapshots import thing
from tests.support.workloads import node

OURS = "elbowroom.dev/v1alpha1"


def move(phase, reason, message, stage=None, created="2020-01-01T00:00:00Z"):
    ready = {"type": "Ready", "status": "False", "reason": reason, "message": message}
    spec = {"namespace": "default", "claims": ["d"]}
    status = {"phase": phase, "stage": stage, "conditions": [ready]}
    metadata = {"creationTimestamp": created}
    return thing(OURS, "VolumeMove", "m", spec=spec, status=status, metadata=metadata)


def without_pv(**source):
    used, _ = local_volume("d", "a")
    used["metadata"]["uid"], used["status"]["phase"] = "u", "Lost"
    owner = {"namespace": "default", "name": "d", "uid": "u"}
    spec = {"node": "a", "pool": "ssd", "volumeGroup": "vg", "size": 2**30, "claim": owner}
    disk_volume = thing(OURS, "DiskVolume", "pv-d", spec=spec | source)
    return node("a"), refused(claims="d"), used, disk_volume


@pytest.mark.parametrize("name", ["p", "pvc/d"])
def test_a_claim_without_its_pv_is_not_given_up_during_a_switch(name):
    sealed = without_pv(transfer={"move": "1", "role": "Source", "peer": "t", "final": True})
    found = ask(name, *sealed)
    assert found.reason == "a VolumeMove is switching claim d to another node"
    assert found.fix == "Wait for the move to end: kubectl get volumemoves"
    assert [x.code for x in waiting_pods.report(cluster(*sealed)).causes] == ["VolumeMoving"]
    assert "pod-waits" not in {x.id for x in diagnosis.diagnose(cluster(*sealed)).findings}
    assert ask(name, *without_pv()).code == "VolumeNotFound"


@pytest.mark.parametrize("name", ["p", "pvc/d"])
def test_a_move_that_has_not_ended_is_noted(name):
    running = (node("a"), bound("p", "a", claims="d"), *local_volume("d", "a"))
    found = ask(name, *running, move("Pending", "NoSpace", "add a disk"))
    assert (found.waiting, found.notes) == (False, ["VolumeMove m is Pending: add a disk."])
    assert ask(name, *running, move("Succeeded", "Moved", "moved")).notes == []


def test_an_expansion_names_the_move_that_holds_it():
    used, volume = local_volume("d", "a")
    used["spec"]["resources"]["requests"]["storage"] = "5Gi"
    found = ask("pvc/d", node("a"), used, volume, move("Copying", "Copying", "copying", "Copying"))
    assert found.reason == "it can grow from 1Gi to 5Gi once VolumeMove m ends"


def test_a_bound_claim_does_not_repeat_that_its_data_is_lost():
    reasons = ("ClaimLost", "ProvisioningFailed", "VolumeMoveFailed")
    events = [warning("PersistentVolumeClaim", "d", reason, "text") for reason in reasons]
    found = ask("pvc/d", node("a"), *local_volume("d", "a"), *events)
    assert found.events == ["VolumeMoveFailed: text"]
    assert "ClaimLost: text" in ask("pvc/d", *without_pv(), *events).events


@pytest.mark.parametrize(
    ("reason", "year", "warns"),
    [("NoSpace", 2020, True), ("NoSpace", 2999, False), ("Copying", 2020, False)],
)
def test_doctor_warns_of_a_move_that_stays_blocked(reason, year, warns):
    snapshot = cluster(move("Pending", reason, "add a disk", created=f"{year}-01-01T00:00:00Z"))
    found = [x.message for x in diagnosis.diagnose(snapshot).findings if x.id == "claim-waits"]
    assert found == ["its VolumeMove m is blocked: add a disk"] * warns


@pytest.mark.parametrize(
    ("phase", "waiting", "reason"),
    [
        ("Pending", True, "text"),
        ("Failed", True, "it has failed: text"),
        ("Succeeded", False, "it has succeeded: text"),
    ],
)
def test_a_move_answers_with_its_condition(phase, waiting, reason):
    found = ask("volumemove/m", move(phase, "Cause", "text"))
    assert (found.waiting, found.code, found.reason) == (waiting, "Cause", reason)


def test_a_claim_waits_for_an_attributes_class_until_it_has_applied():
    used, volume = local_volume("d", "a")
    objects = node("a"), used, volume, warning(used["kind"], "d", "VolumeModifyFailed", "old")
    assert ask("pvc/d", *objects).events == []
    error = {"type": "ModifyVolumeError", "status": "True", "message": "it does not exist"}
    change = {"status": "Pending", "targetVolumeAttributesClassName": "fast"}
    used["status"] |= {"modifyVolumeStatus": change, "conditions": [error]}
    found = ask("pvc/d", *objects)
    assert found.waiting
    assert found.reason == "it cannot change to VolumeAttributesClass fast: it does not exist"
