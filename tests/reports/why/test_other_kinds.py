"""`why` for claims, workloads, nodes and NodeGroups, and how it finds the object."""

import pytest

from elbowroom.kube.errors import BadInput
from elbowroom.reports.why import kinds
from tests.reports.plan.planning import OUR_DISKS, disk_node, member, storage_class
from tests.reports.why.asking import ask, bound, claim, group, local_volume, refused, warning
from tests.support.ranges import pod_range
from tests.support.snapshots import thing
from tests.support.workloads import deployment, node, pod_spec, stateful_set, workload

WIDE, NARROW = pod_range("r", "10.1.0.0/16 by 24"), pod_range("r", "10.1.0.0/24 by 24")
OF_WEB = {"owner": "ReplicaSet/web-abc", "labels": {"pod-template-hash": "abc"}}
DISKS = (*disk_node("a", 100), *OUR_DISKS)
AT_ONCE = storage_class("ssd", "example.test", volumeBindingMode="Immediate")
NAMES_A = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
FOR_NODE_A = {
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [NAMES_A]}
    }
}
MEMBER = member("m", podCIDR="10.1.0.0/24")


def here(manifest, **fields):
    manifest["metadata"]["namespace"] = "default"
    return manifest | fields


def quota(**hard):
    return thing("v1", "ResourceQuota", "default/q", spec={"hard": hard})


def failing(message):
    condition = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
    return {"conditions": [condition | {"message": message}]}


def growing():
    used, volume = local_volume("d", "a")
    used["spec"]["resources"]["requests"]["storage"] = "5Gi"
    used["status"]["allocatedResourceStatuses"] = {"storage": "ControllerResizeInfeasible"}
    return used, volume


def silent(name):
    made = node(name)
    made["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    return made


def case(name, waiting, wall, reason, fix, *objects):
    return pytest.param(name, objects, (waiting, wall), reason, fix, id=f"{name} {reason[:50]}")


CLAIMS = [
    case(
        "pvc/d",
        False,
        None,
        "bound to volume pv-d, on node a",
        "",
        node("a"),
        *local_volume("d", "a"),
    ),
    case(
        "pvc/d",
        True,
        "disk",
        "on node x, which is gone",
        "delete claim d",
        node("a"),
        *local_volume("d", "x"),
    ),
    case(
        "pvc/d",
        True,
        "disk",
        "cannot grow from 1Gi to 5Gi",
        "add disk space",
        node("a"),
        *growing(),
    ),
    case("pvc/d", True, None, "no pod uses it", "Start a pod", claim("d"), *DISKS),
    case(
        "pvc/d", True, "volumes", "StorageClass ssd does not exist", "Create", claim("d"), node("a")
    ),
    case(
        *("pvc/d", True, "disk", "the claim needs 150Gi in pool ssd; the most free is 100Gi, on a"),
        *("Add a disk", claim("d", "150Gi"), *DISKS),
    ),
    case(
        *("pvc/d", True, "cpu", "it needs a node for pod default/p, and the pod needs 9 CPU"),
        *("larger node", claim("d"), refused(cpu="9", claims="d"), *DISKS),
    ),
    case(
        *("pvc/d", True, "volumes", "example.test fails to provision its volume: no quota"),
        *("check that example.test runs", claim("d"), refused(claims="d"), node("a"), AT_ONCE),
        warning("PersistentVolumeClaim", "d", "ProvisioningFailed", "no quota"),
    ),
]
WORKLOADS = [
    case(
        *(
            "sts/db",
            True,
            "placement",
            "claim v0-db-0 is on node a, which is cordoned",
            "uncordon a",
        ),
        *(stateful_set("1Gi", replicas=1), node("a", unschedulable=True), node("b")),
        *local_volume("v0-db-0", "a"),
    ),
    case("deploy/web", True, None, "has yet to create 2 pods", "", deployment(2), node("a")),
    case(
        *("deploy/web", False, None, "it has 1 pod, and none is Pending", ""),
        *(here(deployment(1)), node("a"), bound("web-1", "a", **OF_WEB), refused("other", cpu="9")),
    ),
    case(
        *("deploy/web", True, "cpu", "the pod needs 3 CPU; the most free is 1, on a"),
        *(
            "Add 2 nodes like a.",
            here(deployment(3)),
            node("a"),
            bound("x", "a", cpu="3", **OF_WEB),
        ),
        *(refused(name, cpu="3", **OF_WEB) for name in "yz"),
    ),
    case(
        *("deploy/web", True, "quota", "2 of its 3 pods cannot be created: ResourceQuota"),
        *("kubectl patch resourcequota q", here(deployment(3)), node("a"), quota(cpu="1")),
        bound("web-1", "a", **OF_WEB),
    ),
    case(
        *("deploy/web", True, "quota", "LimitRange", "", here(deployment(1)), node("a")),
        thing(
            "v1",
            "LimitRange",
            "default/l",
            spec={"limits": [{"type": "Container", "min": {"cpu": "2"}}]},
        ),
    ),
    case(
        *(
            "deploy/web",
            True,
            None,
            "its rollout cannot create a pod: a webhook said no",
            "objects",
        ),
        here(deployment(1), status=failing("a webhook said no")),
        *(node("a"), bound("web-1", "a", **OF_WEB)),
    ),
    case(
        *("sts/db", True, "quota", "requests.storage", "kubectl patch resourcequota q"),
        *(here(stateful_set("9Gi", replicas=1)), *DISKS, quota(**{"requests.storage": "1Gi"})),
    ),
    case(
        *(
            "ds/agent",
            True,
            "cpu",
            "it is for node a, which has 0 free",
            "Move other pods off node a",
        ),
        here(workload("DaemonSet", "agent", 0, pod_spec()), status={"desiredNumberScheduled": 1}),
        *(node("a"), bound("x", "a", cpu="4")),
        refused(owner="DaemonSet/agent", affinity=FOR_NODE_A),
    ),
    case(
        *("job/j", True, None, "spec.suspend is true", "Set spec.suspend to false"),
        *(here(workload("Job", "j", 1, pod_spec(), suspend=True)), node("a")),
    ),
    case(
        *("job/j", False, None, "it has ended, as Complete", "", node("a")),
        here(
            workload("Job", "j", 1, pod_spec()),
            status={"conditions": [{"type": "Complete", "status": "True"}]},
        ),
    ),
    case(
        *("cj/nightly", True, "cpu", "the pod needs 9 CPU", "larger node", node("a")),
        thing("batch/v1", "CronJob", "default/nightly"),
        thing(
            *("batch/v1", "Job", "default/nightly-1"),
            metadata={
                "ownerReferences": [{"kind": "CronJob", "name": "nightly", "controller": True}]
            },
        ),
        refused(cpu="9", owner="Job/nightly-1"),
    ),
]
NODES = [
    case(
        "no/a",
        False,
        None,
        "has 3 CPU, 16Gi of memory and 109 pod slots",
        "",
        node("a"),
        bound("p", "a"),
    ),
    case(
        "no/a",
        True,
        "placement",
        "is cordoned",
        "kubectl uncordon a",
        node("a", unschedulable=True),
    ),
    case("no/a", True, "nodes", "has stopped reporting", "the machine runs", silent("a")),
    case(
        "no/a",
        True,
        "nodes",
        "is not Ready",
        "kubelet's log",
        node("a", ready=False, podCIDR="10.1.0.0/24"),
    ),
    case(
        "no/a",
        True,
        "addresses",
        "no free /24",
        "kind: PodRange",
        node("a", ready=False),
        MEMBER,
        NARROW,
    ),
    case("no/a", True, "addresses", "has a free block", "allocator", node("a", ready=False), WIDE),
    case("no/a", True, "pods", "all 1 pod slots", "maxPods", node("a", pods=1), bound("p", "a")),
    case("no/a", True, "disk", "no Elbowroom agent", "DaemonSet", node("a"), *OUR_DISKS),
]
GROUPS = [
    case(
        "ng/w",
        False,
        None,
        "it has 1 node, and can add 9 more",
        "",
        group(members="m"),
        MEMBER,
        WIDE,
    ),
    case(
        "ng/w",
        False,
        None,
        "no pod waits for another",
        "",
        group(most=1, members="m"),
        MEMBER,
        WIDE,
    ),
    case(
        *("ng/w", True, "nodes", "adds no node for 1 pod like default/p", '{"max":2}'),
        *(group(most=1, members="m"), MEMBER, WIDE, bound("x", "m", cpu="4"), refused()),
    ),
    case(
        *("ng/w", True, "addresses", "no free /24", "kind: PodRange"),
        *(group(members="m"), MEMBER, NARROW, bound("x", "m", cpu="4"), refused()),
    ),
    case(
        *("ng/w", True, "nodes", "m waits to evict default/x", "PodDisruptionBudget", MEMBER, WIDE),
        group("w", ("Ready", "False", "DrainBlocked", "m waits to evict default/x"), members="m"),
    ),
    case(
        *(
            "ng/w",
            True,
            "addresses",
            "a surge node gets no block",
            "kind: PodRange",
            MEMBER,
            NARROW,
        ),
        group(
            "w", ("Ready", "False", "NoPodBlock", "a surge node gets no block"), members="m", most=1
        ),
    ),
    case(
        *("ng/w", False, None, "can add 9 more", "", MEMBER, WIDE),
        group("w", ("CanGrow", "False", "AtMaximum", "out of date"), members="m"),
    ),
]


@pytest.mark.parametrize(
    ("name", "objects", "state", "reason", "fix"), [*CLAIMS, *WORKLOADS, *NODES, *GROUPS]
)
def test_the_reason_and_the_fix(name, objects, state, reason, fix):
    found = ask(name, *objects)
    assert (found.waiting, found.wall) == state, found.reason
    assert reason in found.reason
    assert fix in (found.fix or "")


def test_a_workload_whose_pods_cannot_be_read_is_not_called_running():
    found = ask("deploy/web", here(deployment(1)), node("a"), forbidden=["pods"])
    assert (found.waiting, found.code) == (None, "Unknown")


def test_a_node_says_why_the_waiting_pods_do_not_come_to_it():
    found = ask("node/a", node("a"), refused(cpu="9"), refused("q", cpu="9"))
    assert found.notes[0] == "It refuses 2 waiting pods, because it has too little CPU."


@pytest.mark.parametrize(
    ("words", "kind", "namespace"),
    [
        ("x", "Pod", ""),
        ("po/x", "Pod", ""),
        ("pods x", "Pod", ""),
        ("shop/x", "Pod", "shop"),
        ("Pod/shop/x", "Pod", "shop"),
        ("persistentvolumeclaims/x", "PersistentVolumeClaim", ""),
        ("deployment.apps/x", "Deployment", ""),
        ("statefulsets.v1.apps x", "StatefulSet", ""),
        ("deploy shop/x", "Deployment", "shop"),
        ("job.batch/x", "Job", ""),
        ("NodeGroup.elbowroom.dev/x", "NodeGroup", ""),
    ],
)
def test_kubectls_spellings(words, kind, namespace):
    target = kinds.parse(tuple(words.split()))
    assert (target.query.resource.kind, target.namespace, target.name) == (kind, namespace, "x")


@pytest.mark.parametrize(
    "words", ["", "pod/", "/x", "a b c", "pod/a pod/b", "node/shop/a", "svc x"]
)
def test_words_that_name_no_object_are_refused(words):
    with pytest.raises(BadInput):
        kinds.parse(tuple(words.split()))


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("tpyo", "there is no Pod default/tpyo; did you mean typo?"),
        ("cart", "did you mean -n shop?"),
        ("web", "did you mean deployment/web?"),
        ("web-", "did you mean web-abc-1?"),
        ("a", "did you mean node/a?"),
        ("deplyo/web", "does not take the kind 'deplyo'; did you mean deploy?"),
    ],
)
def test_a_missing_object_gets_a_suggestion(name, error):
    pods = refused("typo"), refused("shop/cart"), refused("web-abc-1", **OF_WEB)
    with pytest.raises(BadInput) as raised:
        ask(name, node("a"), *pods)
    assert error in str(raised.value)


def test_an_object_of_a_forbidden_kind_is_not_said_to_be_missing():
    with pytest.raises(BadInput, match="cannot find Pod default/p: pods is forbidden"):
        ask("p", node("a"), refused(), forbidden=["pods"])


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("the disk is full", "it cannot grow from 1Gi to 5Gi: the disk is full"),
        ("growing from 1Gi to 5Gi needs 4Gi more", "growing from 1Gi to 5Gi needs 4Gi more"),
    ],
)
def test_a_claim_that_cannot_grow_gives_its_sizes_once(error, reason):
    used, volume = growing()
    condition = {"type": "ControllerResizeError", "status": "True", "message": error}
    used["status"]["conditions"] = [condition]
    assert ask("pvc/d", node("a"), used, volume).reason == reason
