"""Decisions on snapshots."""

import pytest

from elbowroom.api.nodegroup import NODE_GROUPS, REMOVE_NODES
from elbowroom.autoscaling.model import conditions, decision, explanation
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.kube import meta
from tests.reports.plan.planning import OUR_DISKS
from tests.support import cni_pools, disks, fleet, workloads
from tests.support.headroom import headroom, machine, pod
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
SETBACK = {
    "reason": "NoCapacity",
    "message": "the zone is full",
    "failures": 1,
    "time": "2030-01-01T00:00:00Z",
    "generation": 1,
}


def group(name="w", nodes=(), cpu="4", replicas=..., named="", status=None, **scaling):
    replicas = len(nodes) if replicas is ... else replicas
    body = fleet.manifest(name, replicas, {"scaling": {"max": 10} | scaling})
    body["metadata"]["annotations"] = {REMOVE_NODES: named}
    body["status"] = {
        "replicas": len(nodes),
        "newNode": {"allocatable": {"cpu": cpu, "memory": "16Gi"}},
        "members": [{"name": f"n{x}", "phase": "Joined", "address": "a"} for x in nodes],
    } | (status or {})
    return {"apiVersion": NODE_GROUPS.api_version, "kind": "NodeGroup"} | body


def waiting(how_many, cpu="3"):
    pending = {"status": {"conditions": [UNSCHEDULABLE]}}
    return [pod(f"p{number}", cpu) | pending for number in range(how_many)]


def decide(*manifests, blocks=16, **candidates):
    cidr = f"10.64.0.0/{24 - (blocks - 1).bit_length()}"
    snapshot = snapshot_of(decision.QUERIES, pod_range("r", f"{cidr} by 24"), *manifests, live=True)
    return decision.decide(snapshot, ScaleDownCandidates(**candidates))


def sizes(decided):
    return {name: (each.replicas, *sorted(each.remove)) for name, each in decided.resizes.items()}


def events(decided):
    return [conditions.event_message(found) for _, found in decided.blocked_pods]


def reasons(decided):
    return {name: each.reason for name, each in decided.conditions.items()}


def test_only_the_pods_that_the_scheduler_gave_up_add_nodes_and_only_once():
    assert sizes(decide(group(), *waiting(3), pod("untried", "3"))) == {"w": (3,)}
    assert sizes(decide(group(replicas=3), *waiting(3))) == {}


@pytest.mark.parametrize(
    ("options", "blocks", "reason", "text"),
    [
        ({"max": 2}, 16, "AtMaximum", "raise spec.scaling.max"),
        ({}, 2, "OutOfAddresses", "add a PodRange"),
        ({"status": {"freeAddresses": 2}}, 16, "OutOfAddresses", "no address for another node"),
    ],
)
def test_a_group_scales_up_to_its_wall_and_names_it(options, blocks, reason, text):
    decided = decide(group(**options), *waiting(5), blocks=blocks)
    assert (sizes(decided), reasons(decided)) == ({"w": (2,)}, {"w": reason})
    assert "3 waiting pods" in decided.conditions["w"].message
    assert [text in message for message in events(decided)] == [True] * 3


def test_a_pod_that_no_new_node_would_hold_adds_none():
    decided = decide(group(), *waiting(1, cpu="5"))
    assert (sizes(decided), reasons(decided)) == ({}, {"w": "NodeTooSmall"})
    assert reasons(decide(group(), group("big", cpu="8"), *waiting(1, cpu="5"))) == {}


def test_a_group_that_does_not_know_its_nodes_size_cannot_grow():
    decided = decide(group(status={"newNode": None}), *waiting(1))
    assert (sizes(decided), reasons(decided)) == ({}, {"w": "UnknownNodeSize"})


def test_an_event_has_the_explanation_and_beyond_the_budget_a_brief_one(monkeypatch):
    monkeypatch.setattr(explanation, "_MOST_NODE_CHECKS", 0)
    monkeypatch.setattr(explanation, "_FEWEST_KINDS", 1)
    rare = pod("rare", "5") | {"status": {"conditions": [UNSCHEDULABLE]}}
    decided = decide(group(nodes=[1]), machine(1), *waiting(2, cpu="6"), rare)
    first, _, last = events(decided)
    assert first == (
        "no node is added, and the wall is CPU: the pod needs 6 CPU; the most free is 4, on n1;"
        " a new node of NodeGroup w would not help: it has too little CPU."
        " Fix: Lower the pod's request, or add a larger node: the largest has 4 CPU in all."
    )
    assert "the wall is CPU: no node takes the pod; for example, n1 has too little CPU" in last


def test_min_and_max_hold_within_the_walls():
    assert sizes(decide(group(min=3))) == {"w": (3,)}
    assert sizes(decide(group(replicas=5, max=4))) == {"w": (4,)}
    assert sizes(decide(group(min=2), group("x", min=3), blocks=4)) == {"w": (2,), "x": (2,)}
    assert reasons(decide(group(replicas=2, min=3), blocks=2)) == {"w": "OutOfAddresses"}
    assert sizes(decide(group(nodes=[1], replicas=None), machine(1))) == {"w": (1,)}


def test_the_cluster_autoscalers_group_is_not_resized_but_is_told_of_its_wall():
    theirs = group(by="ClusterAutoscaler", min=1, status={"freeAddresses": 0})
    decided = decide(theirs, *waiting(1))
    assert (sizes(decided), reasons(decided)) == ({}, {"w": "OutOfAddresses"})
    assert "no address" in events(decided)[0]
    assert decide(group(by="ClusterAutoscaler"), *waiting(1)) == decision.ScalingDecision()
    [message] = events(decide(group(by="ClusterAutoscaler"), *waiting(1, cpu="5")))
    assert "a new node of NodeGroup w would not help: it has too little CPU" in message


def test_a_group_whose_vms_fail_gives_way_and_at_last_gives_up_its_blocks():
    failing, other = group(replicas=2, status={"setback": SETBACK}), group("x", cpu="5")
    assert sizes(decide(failing, other, *waiting(2))) == {"x": (2,)}
    assert sizes(decide(failing, other, *waiting(2), blocks=2)) == {}
    decided = decide(failing, other, *waiting(2), blocks=2, failed_groups={"w"})
    assert sizes(decided) == {"w": (0,), "x": (2,)}
    alone = decide(failing, *waiting(2), failed_groups={"w"})
    assert (sizes(alone), reasons(alone)) == ({}, {"w": "VMsFail"})


def test_a_node_that_is_being_given_back_is_no_vm_that_failed():
    """While the cloud is out of reach, the group cannot yet end the drain."""
    failing = group(nodes=[1], replicas=3, status={"setback": SETBACK})
    given_back = {"name": "n2", "phase": "Draining", "reason": "ScaleDown", "address": "a"}
    failing["status"]["members"].append(given_back)
    assert sizes(decide(failing, failed_groups={"w"})) == {"w": (2,)}


def test_empty_nodes_are_removed_by_name_down_to_min_unless_a_waiting_pod_fits_there():
    nodes, every = [machine(1), machine(2), machine(3)], {"n1", "n2", "n3"}
    assert sizes(decide(group(nodes=[1, 2, 3]), *nodes, removable={"n1"})) == {"w": (2, "n1")}
    decided = decide(group(nodes=[1, 2, 3], min=1), *nodes, removable=every)
    assert sizes(decided) == {"w": (1, "n2", "n3")}
    assert sizes(decide(group(nodes=[1, 2, 3]), *nodes, *waiting(3), removable=every)) == {}
    surging = group(nodes=[1, 2, 3], replicas=2)
    assert sizes(decide(surging, *nodes, removable=every)) == {}
    surging["status"]["members"][0] |= {"phase": "Draining", "reason": "Outdated"}
    assert sizes(decide(surging, *nodes, removable={"n3"})) == {}
    surging["status"]["members"][0] |= {"phase": "Lost", "reason": "VMGone"}
    assert sizes(decide(surging, *nodes, removable={"n3"})) == {"w": (1, "n3")}


def test_the_nodes_that_hold_a_headrooms_free_disk_stay():
    free = {"capacity.elbowroom.dev/ssd": str(2**37)}
    nodes = [machine(number, annotations=free) for number in (1, 2, 3)]
    spare = headroom({"replicas": 0}, disk={"pool": "ssd", "size": "100Gi", "nodes": 2})
    decided = decide(group(nodes=[1, 2, 3]), *nodes, spare, removable={"n1", "n2", "n3"})
    assert sizes(decided) == {"w": (2, "n3")}


@pytest.mark.parametrize(("name", "added"), [("gold", {}), ("", {"w": (1,)})])
def test_no_node_is_added_for_a_claim_with_an_attributes_class(name, added):
    growing = group()
    growing["spec"]["nodeTemplate"] = {
        "disks": [{"pool": "ssd", "size": "100Gi", "diskOffering": "d"}]
    }
    [pending] = waiting(1)
    pending["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    claim = disks.claim("data", "1Gi", volumeAttributesClassName=name)
    assert sizes(decide(growing, pending, claim, *OUR_DISKS)) == added


def test_no_group_is_at_fault_for_a_pod_whose_claim_is_a_copy():
    [pending] = waiting(1)
    pending["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    source = {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "s"}
    claim = disks.claim("data", "1Gi", dataSourceRef=source)
    decided = decide(group(), pending, claim, *OUR_DISKS)
    assert (sizes(decided), len(decided.blocked_pods)) == ({}, 1)
    assert reasons(decided) == {}


def test_a_node_that_is_needed_after_all_is_kept():
    nodes, going = [machine(1), machine(2)], group(nodes=[1, 2], replicas=0, named="n1,n2")
    assert sizes(decide(going, *nodes)) == {}
    assert sizes(decide(going, *nodes, occupied={"n1"})) == {"w": (1, "n2")}
    assert sizes(decide(going, *nodes, *waiting(3))) == {"w": (3,)}
    assert sizes(decide(group(named="gone"))) == {"w": (0,)}


def joined(made="2020-01-01T00:00:00Z", **fields):
    node = workloads.node("n1", podCIDR="10.64.0.0/24", **fields)
    node["metadata"]["creationTimestamp"] = made
    return node


def daemon_set(key, cpu, *nodes, **spec):
    """A stored DaemonSet, and its pods on these nodes."""
    made = workloads.workload("DaemonSet", key, None, workloads.pod_spec(cpu, **spec))
    made["metadata"]["resourceVersion"] = "1"
    owner = f"DaemonSet/{made['metadata']['name']}"
    return [made, *(workloads.pod(f"{key}-{x}", x, cpu=cpu, owner=owner) for x in nodes)]


FOUND_LATER = {"example.test/nic": "fast"}
ON_SUCH_NODES = daemon_set("default/d", "1500m", "n1", nodeSelector=FOUND_LATER)
STATIC = workloads.pod("kube-system/d", "n1", cpu="1500m")
STATIC["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "x"}


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([joined(labels=FOUND_LATER), *ON_SUCH_NODES], "NodeTooSmall"),
        ([joined(), STATIC], "NodeTooSmall"),
        ([joined(taints=[{"key": "agent-not-ready", "effect": "NoSchedule"}])], "Placement"),
        ([joined(ready=False)], "NodesNotReady"),
    ],
)
def test_a_node_that_was_no_help_is_kept_and_no_second_one_added(objects, reason):
    decided = decide(group(nodes=[1]), *objects, *waiting(1), removable={"n1"})
    assert (sizes(decided), reasons(decided)) == ({}, {"w": reason})
    assert "like n1" in decided.conditions["w"].message


@pytest.mark.parametrize(
    ("objects", "nodes"),
    [
        # Each of these leaves a new node room for two of the four pods.
        pytest.param(daemon_set("ten/d", "1000"), 2, id="fits no node"),
        pytest.param(daemon_set("kube-system/d", "1e999"), 2, id="fits no node, in kube-system"),
        pytest.param(daemon_set("ten/d", "5", "big"), 2, id="fits only another kind of node"),
        pytest.param(daemon_set("ten/d", "3"), 2, id="has no pod, as under a quota"),
        pytest.param(daemon_set("ten/d", "3", "n0"), 2, id="lacks the newest node that has room"),
        pytest.param(daemon_set("ten/d", "3", "big", nodeName="big"), 2, id="names one node"),
        # And these for one.
        pytest.param(daemon_set("ten/d", "2", "big"), 4, id="runs"),
        pytest.param(daemon_set("kube-system/d", "2"), 4, id="is the cluster's own"),
        pytest.param(
            [*daemon_set("ten/a", "2", "big"), *daemon_set("ten/b", "3", "big")],
            4,
            id="fits only in place of another",
        ),
    ],
)
def test_a_daemon_set_counts_only_if_its_pod_would_be_scheduled(objects, nodes):
    others = [workloads.node(x, "8", labels={"old": "yes"}) for x in ("n0", "big")]
    for year, node in enumerate(others, 2020):
        node["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
    pods = waiting(4, cpu="2")
    for each in pods:
        each["spec"]["nodeSelector"] = {"elbowroom.dev/node-group": "w"}
    decided = decide(group(), *others, *objects, *pods)
    assert (sizes(decided), reasons(decided)) == ({"w": (nodes,)}, {})


@pytest.mark.parametrize(
    "objects",
    [
        [workloads.pod("ten/p", "n1", cpu="4", owner="DaemonSet/none")],
        [workloads.pod("ten/p", "n1", cpu="4", owner="DaemonSet/d"), *daemon_set("ten/d", "1m")],
        [STATIC | {"metadata": STATIC["metadata"] | {"namespace": "ten"}}],
        daemon_set("ten/d", "4", "n1", nodeSelector={workloads.HOST: "n1"}),
    ],
)
def test_a_tenants_pod_on_the_newest_node_is_not_expected_on_the_next(objects):
    assert sizes(decide(group(nodes=[1]), joined(), *objects, *waiting(1))) == {"w": (2,)}


PORT = {"ports": [{"containerPort": 80, "hostPort": 80}]}
EVERY_POD = {"labelSelector": {}, "namespaceSelector": {}, "topologyKey": workloads.HOST}
ALONE = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [EVERY_POD]}}


@pytest.mark.parametrize("change", [{"cpu": "3900m"}, PORT, {"affinity": ALONE}], ids=str)
def test_a_daemon_sets_template_counts_only_as_far_as_its_pod_was_admitted(change):
    """A quota or Pod Security refuses the pods of a changed template, and the old pods stay."""
    spec = {"cpu": "1m"} | change
    template, old = daemon_set("ten/d", **spec)[0], daemon_set("ten/d", "1m", "n1")[1]
    new = workloads.pod("ten/d-n1", "n1", owner="DaemonSet/d", **spec)
    [wanted] = waiting(1)
    wanted["spec"]["containers"][0] |= PORT
    wanted["spec"]["nodeSelector"] = {"elbowroom.dev/node-group": "w"}
    assert sizes(decide(group(), joined(), template, old, wanted)) == {"w": (1,)}
    assert sizes(decide(group(), joined(), template, new, wanted)) == {}


@pytest.mark.parametrize("cpu", ["1000", str(2**63 - 1)])
def test_a_daemon_set_too_large_for_any_node_does_not_count_though_its_pod_is_bound(cpu):
    """A pod may name its node, and the scheduler binds one whose request overflows."""
    objects = daemon_set("ten/d", cpu, "n1")
    assert sizes(decide(group(), joined(), *objects, *waiting(1))) == {"w": (1,)}


def test_after_a_failure_a_group_tries_one_vm_until_one_has_joined():
    failed = {"lastFailure": SETBACK["time"]}
    # The other group has failed with all five, and has given them up.
    failing = group("x", replicas=5, status={"setback": SETBACK} | failed)
    decided = decide(group(status=failed), failing, *waiting(5))
    assert (sizes(decided), reasons(decided)) == ({"w": (1,)}, {"w": "VMsFail", "x": "VMsFail"})
    assert "tries one VM first" in decided.conditions["w"].message
    assert sizes(decide(group(replicas=1, status=failed), failing, *waiting(5))) == {}
    healthy = group("x", cpu="5")
    assert sizes(decide(group(status=failed), healthy, *waiting(5))) == {"w": (1,), "x": (4,)}


def test_a_new_nodes_own_taint_is_waited_out():
    young = joined(meta.utc_now(), taints=[{"key": "agent-not-ready", "effect": "NoSchedule"}])
    decided = decide(group(nodes=[1]), young, *waiting(1))
    assert (sizes(decided), reasons(decided)) == ({}, {})


def test_a_node_that_was_deleted_is_not_launching():
    assert sizes(decide(group(nodes=[1]), *waiting(1))) == {"w": (2,)}


def test_a_pod_whose_own_calico_pool_is_full_waits_for_addresses_and_not_for_a_larger_node():
    pools = (
        cni_pools.ip_pool("small", "10.8.0.0/29", 29),
        cni_pools.ip_pool("wide", "10.9.0.0/16", 26),
    )
    used = cni_pools.node("a", "192.168.1.1"), cni_pools.block("10.8.0.0/29", "a", 8)
    [named] = waiting(1)
    named["metadata"]["annotations"] = {"cni.projectcalico.org/ipv4pools": '["small"]'}
    snapshot = snapshot_of(
        decision.QUERIES, cni_pools.CALICO, *pools, *used, named, group(), live=True
    )
    decided = decision.decide(snapshot, ScaleDownCandidates())
    assert (sizes(decided), reasons(decided)) == ({}, {"w": "OutOfAddresses"})
