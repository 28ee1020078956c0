import pytest

from elbowroom.api.volumemove import TAINT_PREFIX
from elbowroom.scheduling import fit_error
from tests.reports.plan.planning import OUR_DISKS, disk_node, member, storage_class
from tests.reports.why.asking import (
    NODE_LABEL,
    ask,
    bound,
    claim,
    group,
    local_volume,
    refused,
    warning,
)
from tests.support.ranges import pod_range
from tests.support.workloads import HOST, ZONE, node, pod_rule

WEB = [node(name, labels={"role": "web", ZONE: "zone-a"}) for name in ("n3", "n4")]
DB = node(
    "db",
    "16",
    labels={"role": "db"},
    taints=[{"key": "role", "value": "db", "effect": "NoSchedule"}],
)
BUSY = [bound("a", "n3", cpu="3"), bound("b", "n4", cpu="1700m")]
WIDE = pod_range("r", "10.1.0.0/16 by 24")


def tainted(name, key):
    return node(name, taints=[{"key": key, "effect": "NoSchedule"}])


def affinity(key, *values):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"nodeAffinity": required}


def case(wall, reason, fix, *objects):
    return pytest.param(objects, wall, reason, fix, id=reason[:60])


@pytest.mark.parametrize(
    ("objects", "wall", "reason", "fix"),
    [
        case(
            "cpu",
            "the pod needs 6 CPU; the most free is 2.3, on n4",
            "add a larger node: the largest has 4 CPU",
            *(refused(cpu="6"), *WEB, *BUSY),
        ),
        case(
            "cpu",
            "the pod needs 3 CPU; the most free is 2.3, on n4 (it can use 2 of the 4 nodes)",
            "Add 1 node like n4.",
            *(refused(cpu="3"), *WEB, *BUSY, DB, node("dead", ready=False, podCIDR="10.0.0.0/24")),
        ),
        case(
            "cpu",
            "the pod needs 3 CPU; the most free is 2.3, on n4 (it can use 2 of the 3 nodes);"
            " idle has room but is cordoned",
            "Add 1 node like n4.",
            *(refused(cpu="3"), *WEB, *BUSY, node("idle", unschedulable=True)),
        ),
        case(
            "cpu",
            "the pod needs 2 CPU and 8Gi of memory on one node;"
            " 1 node has too little CPU, 1 node has too little memory",
            "Add 1 node like",
            *(refused(cpu="2", memory="8Gi"), *WEB, BUSY[0], bound("b", "n4", memory="9Gi")),
        ),
        case(
            "placement",
            "no node has role=wbe; did you mean web?",
            "change role=wbe to role=web",
            *(refused(nodeSelector={"role": "wbe"}), *WEB, DB),
        ),
        case(
            "placement",
            "no node has rloe=web; did you mean role=web?",
            "change rloe=web to role=web",
            *(refused(nodeSelector={"rloe": "web"}), *WEB),
        ),
        case(
            "placement",
            "no node has role=wbe; did you mean web?",
            "node affinity, change role=wbe to role=web",
            *(refused(affinity=affinity("role", "wbe")), *WEB),
        ),
        case(
            "placement",
            f"no node has {ZONE}=zone-b; the nodes have {ZONE}=zone-a",
            "add a node with the label",
            *(refused(nodeSelector={ZONE: "zone-b"}), *WEB),
        ),
        case(
            "placement",
            f"no node matches all of role=db, {ZONE}=zone-a, though each matches some node",
            "Remove one of these rules",
            *(refused(nodeSelector={"role": "db", ZONE: "zone-a"}), *WEB, DB),
        ),
        case(
            "placement",
            "the only node left for the pod, db, has the taint role",
            '{"key":"role","operator":"Equal","value":"db","effect":"NoSchedule"}',
            *(refused(nodeSelector={"role": "db"}), *WEB, DB),
        ),
        case(
            "placement",
            "the only node, cp, has the taint node-role.kubernetes.io/control-plane",
            "Add a worker node",
            *(refused(), tainted("cp", "node-role.kubernetes.io/control-plane")),
        ),
        case(
            "placement",
            "the only node, full, has the taint node.kubernetes.io/disk-pressure",
            "Clear the cause of the taint",
            *(refused(), tainted("full", "node.kubernetes.io/disk-pressure")),
        ),
        case(
            "placement",
            "the volume of claim d is on node w1, which is cordoned",
            "kubectl uncordon w1",
            *(refused(claims="d"), node("w1", unschedulable=True), *WEB, *local_volume("d", "w1")),
        ),
        case(
            "cpu",
            "the pod needs 2 CPU; the volume of claim d is on node n3, which has 1 free",
            "Move other pods off node n3",
            *(refused(cpu="2", claims="d"), *WEB, *BUSY, *local_volume("d", "n3")),
        ),
        case(
            "disk",
            "the volume of claim d is on node old, which is gone",
            "`elbowroom disks retire old`",
            refused(said="3 Insufficient cpu", claims="d"),
            *(*WEB, *local_volume("d", "old", NODE_LABEL, "lvm.elbowroom.dev")),
        ),
        case(
            "volumes",
            "the volume of claim d is on node n3, which lacks the label that its PV selects",
            "Start the volume's CSI driver on node n3",
            *(refused(claims="d"), *WEB, *local_volume("d", "n3", NODE_LABEL)),
        ),
        case(
            "volumes",
            "the pod's volumes are on different nodes: claim d on n3, claim e on n4",
            "Move the volumes to one node, or use them from separate pods."
            " To move an Elbowroom volume: elbowroom disks move PVC -n NAMESPACE --to NODE",
            *(refused(claims="de"), *WEB, *local_volume("d", "n3"), *local_volume("e", "n4")),
        ),
        case(
            "volumes",
            "the volume of claim d is on node m, and a VolumeMove keeps pods off it",
            "Wait for the move",
            *(refused(claims="d"), tainted("m", f"{TAINT_PREFIX}1"), *local_volume("d", "m")),
        ),
        case(
            "volumes",
            "claim default/dtaa does not exist; did you mean data?",
            "Create claim dtaa",
            *(refused(claims=["dtaa"]), *WEB, claim("data")),
        ),
        case(
            "volumes",
            "StorageClass sdd does not exist; did you mean ssd?",
            "Create StorageClass sdd",
            *(refused(claims="d"), *WEB, *OUR_DISKS, claim("d", storage_class="sdd")),
        ),
        case(
            "disk",
            "the pod needs 150Gi in pool ssd; the most free is 100Gi, on b",
            "Add a disk or a node",
            refused(claims="d"),
            *(*disk_node("a", 50), *disk_node("b", 100), *OUR_DISKS, claim("d", "150Gi")),
        ),
        case(
            "nodes",
            "the pod needs 1 CPU; the most free is 0, on m;"
            " NodeGroup w may have at most 1 node: raise spec.scaling.max",
            """kubectl patch nodegroup w --type merge -p '{"spec":{"scaling":{"max":3}}}'""",
            *(refused(), *(refused(x) for x in "qrst"), group(most=1, members="m"), WIDE),
            *(member("m", podCIDR="10.1.0.0/24"), bound("a", "m", cpu="4")),
        ),
        case(
            "placement",
            "no node has role=batch",
            "kubectl scale nodegroup w --replicas 1",
            refused(nodeSelector={"role": "batch"}),
            *(node("a"), group(most=0, template={"labels": {"role": "batch"}})),
        ),
        case(
            "placement",
            f"2 nodes are ruled out by pod anti-affinity over {HOST}",
            "Add 1 node like n4.",
            refused(affinity=pod_rule("podAntiAffinity", "x", HOST)),
            *(*WEB, *(bound(x, x, labels={"app": "x"}) for x in ("n3", "n4"))),
        ),
    ],
)
def test_the_reason_and_the_fix_of_a_pod_that_fits_nowhere(objects, wall, reason, fix):
    found = ask("p", *objects)
    assert (found.object, found.waiting, found.wall) == ("Pod/default/p", True, wall)
    # A taint's phrase goes on with its value and effect.
    assert found.reason.startswith(reason) if "taint" in reason else found.reason == reason
    assert fix in found.fix


def codes(found):
    return {each.name: [x.code for x in each.failures] for each in found.nodes}


def test_every_failing_filter_of_each_node_and_each_groups_reason_are_listed():
    groups = (
        group("full", most=1, members="x", cpu="32"),
        group("small"),
        group("fixed", most=0, cpu="32"),
    )
    found = ask("p", refused(cpu="20", memory="1Gi"), *WEB, DB, *groups, WIDE)
    assert codes(found)["db"] == ["UntoleratedTaint", "InsufficientCPU"]
    assert found.nodes[1].failures[0].details == {"resource": "cpu", "needed": 20000, "free": 4000}
    assert {each.name: each.reason for each in found.groups} == {
        "fixed": "a new node would take the pod, but it has no scaling",
        "full": "a new node would take the pod, but NodeGroup full may have at most 1 node:"
        " raise spec.scaling.max",
        "small": "a new node would not help: it has too little CPU",
    }


def test_a_pod_that_fits_is_not_in_its_own_way_and_the_schedulers_other_cause_is_shown():
    found = ask("p", refused(cpu="4", said="0/1 nodes: 1 Insufficient cpu."), node("a"))
    assert (found.waiting, found.wall, found.reason) == (True, None, "the pod fits on node a now")
    assert codes(found) == {"a": []}
    assert found.scheduler_message == "0/1 nodes: 1 Insufficient cpu."
    assert "kube-scheduler's message is about CPU" in found.notes[0]


def test_a_nominated_pod_is_not_in_its_own_way():
    nominated = refused(cpu="4")
    nominated["status"]["nominatedNodeName"] = "a"
    found = ask("p", nominated, node("a"))
    assert (found.code, found.wall, codes(found)) == ("Nominated", None, {"a": []})


def test_a_pod_for_which_a_group_grows_has_nothing_to_fix():
    found = ask("p", refused(cpu="3"), *WEB, *BUSY, group(), WIDE)
    assert (found.wall, found.code, found.fix) == ("cpu", "NodeOnItsWay", None)
    assert found.reason.endswith("the most free is 2.3, on n4; NodeGroup w adds a node for the pod")


@pytest.mark.parametrize(
    ("spec", "code", "named"),
    [
        ({"schedulingGates": [{"name": "a.test/quota"}]}, "SchedulingGated", "a.test/quota"),
        ({"schedulerName": "batch"}, "OtherScheduler", "batch"),
        ({"resourceClaims": [{"name": "gpu"}]}, "Unknown", "resourceClaims"),
    ],
)
def test_a_pod_that_the_simulation_cannot_judge_gets_no_wall(spec, code, named):
    found = ask("p", refused(**spec), *WEB)
    assert (found.waiting, found.wall, found.code) == (True, None, code)
    assert named in found.reason


@pytest.mark.parametrize("kind", ["nodes", "persistentvolumeclaims", "persistentvolumes"])
def test_a_kind_that_cannot_be_read_makes_the_answer_unknown(kind):
    found = ask("p", refused(claims="d"), *WEB, *local_volume("d", "gone"), forbidden=[kind])
    assert (found.waiting, found.wall, found.code) == (True, None, "Unknown")
    assert f"{kind} is forbidden" in found.reason


def test_each_claim_has_its_state():
    slow = storage_class("slow", "example.test", volumeBindingMode="Immediate")
    volumes = *local_volume("d", "a"), claim("e"), claim("f", storage_class="slow")
    found = ask("p", refused(claims="def"), *disk_node("a", 9), *OUR_DISKS, slow, *volumes)
    assert [(x.name, x.state) for x in found.claims] == [
        ("d", "Bound"),
        ("e", "WaitingForConsumer"),
        ("f", "Provisioning"),
    ]
    assert (found.wall, found.reason) == ("volumes", "the pod waits for claim f to be bound")


STARTING = bound("p", "a", "Pending")
WITH_VOLUME = bound("p", "a", "Pending", claims="d")
NO_IP = "failed to allocate for range 0: no IP addresses available in range set: 10.1.0.1-10.1.0.9"


@pytest.mark.parametrize(
    ("objects", "wall", "reason", "fix"),
    [
        case(
            "addresses",
            "node a has 6 pods, and its podCIDR 10.1.0.0/29 has addresses for 5",
            "maxPods on a to 5",
            *(STARTING, node("a", podCIDR="10.1.0.0/29"), *(bound(x, "a") for x in "qrstu")),
        ),
        case(
            "addresses",
            "node a has no podCIDR: no free /24 in r",
            "kind: PodRange",
            *(STARTING, node("a", ready=False), node("b", podCIDR="10.1.0.0/24")),
            pod_range("r", "10.1.0.0/24 by 24"),
        ),
        case(
            "addresses",
            "the pod gets no address on node a",
            "Give the CNI more addresses",
            *(STARTING, node("a"), warning("Pod", "p", "FailedCreatePodSandBox", NO_IP)),
        ),
        case(
            "volumes",
            'FailedMount: secret "tls" not found',
            "Correct what the message names",
            *(STARTING, node("a"), warning("Pod", "p", "FailedMount", 'secret "tls" not found')),
            warning("Pod", "p", "NetworkNotReady", "earlier", at="2029-01-01T00:00:00Z"),
        ),
        case(
            "volumes",
            "no scheduler picks a node for claim d",
            "in place of nodeName",
            *(WITH_VOLUME, node("a"), claim("d"), storage_class("ssd", "example.test")),
        ),
        case(
            "volumes",
            "cannot reach the volume of claim d",
            "without nodeName",
            *(WITH_VOLUME, node("a"), node("b"), *local_volume("d", "b")),
        ),
        case("nodes", "its node a does not exist", "Delete the pod", STARTING, node("b")),
        case(None, "the pod is starting on node a", "", STARTING, node("a")),
    ],
)
def test_a_pod_that_has_a_node_and_does_not_start(objects, wall, reason, fix):
    found = ask("p", *objects)
    assert (found.waiting, found.wall) == (True, wall)
    assert reason in found.reason
    assert fix in (found.fix or "")


@pytest.mark.parametrize("phase", ["Running", "Succeeded", "Failed"])
def test_a_pod_that_has_started_does_not_wait(phase):
    found = ask("p", bound("p", "a", phase), node("a"))
    assert (found.waiting, found.wall, found.fix) == (False, None, None)


@pytest.mark.parametrize(
    ("message", "wall"),
    [
        ("1 Insufficient cpu, 3 Insufficient memory. preemption: 9 Insufficient cpu", "memory"),
        ("9 Insufficient cpu, 1 node(s) did not have enough free storage.", "disk"),
        ("2 Too many pods, 9 node(s) had untolerated taint(s).", "pods"),
        ("no nodes available to schedule pods", "nodes"),
        ("3 node(s) had untolerated taint(s).", "placement"),
        ("3 Insufficient example.test/gpu, 1 node(s) had untolerated taint(s).", None),
        ("", None),
    ],
)
def test_the_wall_in_the_schedulers_message(message, wall):
    assert fit_error.wall_in(message) == wall


def test_a_pod_on_the_node_that_its_volume_has_left_is_to_be_deleted():
    objects = local_volume("d", "b", driver="lvm.elbowroom.dev")
    [pv] = (each for each in objects if each["kind"] == "PersistentVolume")
    pv["metadata"]["annotations"] = {"elbowroom.dev/moved-from": "a1"}
    pod = bound("p", "a", "Pending", claims="d", owner="StatefulSet/db")
    found = ask("p", pod, node("a"), node("b"), *objects)
    assert found.reason.endswith("because the volume has moved")
    assert found.fix == "kubectl delete pod p -n default"


def test_a_deleted_pod_names_the_finalizer_of_a_released_pod():
    pod = bound("p", "a")
    pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert ask("p", pod, node("a")).fix is None
    pod["metadata"]["finalizers"] = ["elbowroom.dev/released-pod"]
    found = ask("p", pod, node("a"))
    assert (found.waiting, found.code) == (False, "Terminating")
    assert "elbowroom.dev/released-pod" in found.reason and "operator runs" in found.fix
