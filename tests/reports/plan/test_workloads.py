import pytest

from elbowroom.api.diskvolume import DISK_VOLUMES, PENDING_CHANGE
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator, waiting_pods
from elbowroom.kube.errors import BadInput
from tests.reports.plan.planning import (
    OUR_DISKS,
    cluster,
    disk_node,
    group,
    outcome,
    plan,
    storage_class,
)
from tests.support import disks, io_limits, ranges
from tests.support import workloads as made
from tests.support.snapshots import calico, thing
from tests.support.workloads import HOST, ZONE, deployment, node, pod, stateful_set

TWO = [node("a"), node("b")]


def zoned(*cores):
    return [node(f"n{i}", cpu, labels={ZONE: "xyz"[i % 3]}) for i, cpu in enumerate(cores)]


def test_each_node_says_what_it_takes_and_the_fix_counts_nodes():
    answer = plan(cluster(*TWO, pod("busy", "a", cpu="2500m")), deployment(14))
    assert answer.summary == (
        "Only 5 of 14 replicas of Deployment default/web fit: there is not enough free CPU."
    )
    assert answer.reason == "the pod needs 1 CPU; the most free is 0.5, on a"
    assert [(x.name, x.count, x.wall) for x in answer.nodes] == [("a", 1, "cpu"), ("b", 4, "cpu")]
    assert (answer.fits, answer.fix) == (False, "Add 3 nodes like b.")


@pytest.mark.parametrize(
    ("manifest", "summary"),
    [
        (pod("shop/p"), "Pod shop/p fits."),
        (
            pod("shop/typo", nodeSelector={"role": "wbe"}),
            "Pod shop/typo does not fit: no node has role=wbe.",
        ),
        (
            stateful_set("1Gi", replicas=2),
            "None of the 2 replicas of StatefulSet default/db fit:"
            " StorageClass ssd does not exist.",
        ),
    ],
)
def test_the_summary_names_the_object_and_the_cause(manifest, summary):
    tainted = node("t", taints=[{"key": "k", "effect": "NoSchedule"}])
    assert plan(cluster(*TWO, tainted, live=True), manifest).summary == summary


def test_what_fits_has_no_wall():
    answer = plan(cluster(*TWO), deployment(1), replicas=8)
    assert (answer.fits, answer.count, answer.wall, answer.fix) == (True, 8, None, None)


def test_a_pod_without_requests_is_pointed_out():
    assert plan(cluster(*TWO), deployment(1)).notes[0].startswith("The file has no pods")
    assert "requests no CPU" in plan(cluster(*TWO), deployment(1, cpu="0")).notes[0]


def test_a_billion_replicas_are_extrapolated_and_not_simulated():
    assert "Add 249,999,998 nodes" in plan(cluster(*TWO), deployment(), replicas=10**9).fix


def test_finished_pods_take_nothing_and_waiting_ones_go_first():
    done = pod("done", "a", cpu="4") | {"status": {"phase": "Succeeded"}}
    assert plan(cluster(*TWO, done, pod("waits", cpu="3")), deployment()).count == 5


@pytest.mark.parametrize(
    ("spec", "count"),
    [({}, 8), ({"preemptionPolicy": "Never"}, 5), ({"priorityClassName": "low"}, 5)],
)
def test_placeholders_are_evicted_only_for_a_pod_that_may_preempt(spec, count):
    low = thing("scheduling.k8s.io/v1", "PriorityClass", "low", value=-1)
    snapshot = cluster(*TWO, low, made.placeholder("spare", "a", cpu="3"))
    assert plan(snapshot, deployment(**spec)).count == count


def test_no_placeholder_is_preempted_while_another_node_has_capacity():
    snapshot = cluster(*TWO, made.placeholder("spare", "a", cpu="4"))
    assert [each.count for each in plan(snapshot, deployment(4)).nodes] == [0, 4]
    assert "1 placeholder would be preempted." in plan(snapshot, deployment(5)).notes


def test_limits_and_limit_ranges_stand_in_for_requests():
    web = deployment()
    container = web["spec"]["template"]["spec"]["containers"][0]
    container["resources"] = {"limits": {"memory": "6Gi"}}
    assert outcome(plan(cluster(*TWO), web)) == (4, "memory")
    limits = [{"type": "Container", "defaultRequest": {"cpu": "3", "memory": "1Mi"}}]
    for namespace, expected in (("default", (2, "cpu")), ("other", (4, "memory"))):
        limit_range = thing("v1", "LimitRange", f"{namespace}/r", spec={"limits": limits})
        assert outcome(plan(cluster(*TWO, limit_range), web)) == expected


def test_a_workload_that_runs_is_scaled_and_not_doubled():
    own = {"labels": {"app": "web", "pod-template-hash": "h"}, "owner": "ReplicaSet/web-h"}
    snapshot = cluster(
        *TWO, pod("web-h-1", "a", **own), pod("web-h-2", "a", **own), pod("web-h-3", **own)
    )
    assert plan(snapshot, deployment(8)).fits
    assert plan(snapshot, deployment(cpu="2")).count == 4
    assert plan(snapshot, deployment(name="other")).count == 5


@pytest.mark.parametrize(
    ("rule", "count"),
    [
        (made.spread(ZONE), 5),
        (made.spread(ZONE, skew=3), 9),
        (made.spread(ZONE, minDomains=4), 3),
        (made.spread(ZONE, app="others"), 17),
        (made.spread(ZONE, whenUnsatisfiable="ScheduleAnyway"), 17),
        (made.spread("no-such-label"), 0),
    ],
)
def test_spread(rule, count):
    snapshot = cluster(*zoned("8", "8", "1"))
    assert plan(snapshot, deployment(topologySpreadConstraints=rule)).count == count


def test_a_tainted_zone_holds_the_spread_down_unless_taints_are_honoured():
    nodes = zoned("4", "4", "4")
    nodes[2]["spec"]["taints"] = [{"key": "k", "effect": "NoSchedule"}]
    for policy, expected in (("Ignore", (2, "placement")), ("Honor", (8, "cpu"))):
        rule = made.spread(ZONE, nodeTaintsPolicy=policy)
        assert (
            outcome(plan(cluster(*nodes), deployment(topologySpreadConstraints=rule))) == expected
        )


def test_match_label_keys_leave_an_older_revision_out_of_the_spread():
    labels = {"app": "web", "pod-template-hash": "old"}
    snapshot = cluster(*zoned("4", "1"), *(pod(f"o{i}", "n0", labels, cpu="0") for i in range(3)))
    for keys, count in (([], 1), (["pod-template-hash"], 3)):
        rule = made.spread(ZONE, matchLabelKeys=keys)
        assert plan(snapshot, deployment(topologySpreadConstraints=rule)).count == count


@pytest.mark.parametrize(
    ("term", "count"),
    [({}, 8), ({"namespaces": ["other"]}, 4), ({"namespaceSelector": {}}, 4)],
)
def test_anti_affinity_looks_only_in_its_namespaces(term, count):
    snapshot = cluster(*TWO, pod("other/cache", "a", {"app": "cache"}, cpu="0"))
    rule = made.pod_rule("podAntiAffinity", "cache", HOST, **term)
    assert plan(snapshot, deployment(affinity=rule)).count == count


def test_replicas_that_keep_together_follow_the_first():
    answer = plan(cluster(*TWO), deployment(affinity=made.pod_rule("podAffinity", "web", HOST)))
    assert outcome(answer) == (4, "placement")
    assert "the first replica" in answer.not_modelled[0]


def test_replicas_whose_rules_change_are_placed_anew():
    own = {"labels": {"app": "web", "pod-template-hash": "h"}, "owner": "ReplicaSet/web-h"}
    snapshot = cluster(*TWO, *(pod(f"web-h-{i}", "ab"[i % 2], **own) for i in range(6)))
    answer = plan(snapshot, deployment(6, affinity=made.pod_rule("podAntiAffinity", "web", HOST)))
    assert outcome(answer) == (2, "placement")
    assert "rolling update" in answer.not_modelled[0]


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({}, 1),
        ({"volumeMode": "Block"}, 0),
        ({"accessModes": ["ReadOnlyMany"]}, 0),
        ({"claimRef": {"namespace": "default", "name": "v0-db-0"}}, 1),
        ({"claimRef": {"namespace": "default", "name": "another"}}, 0),
    ],
)
def test_a_static_pv_must_suit_its_claim(fields, count):
    spec = {
        "storageClassName": "ssd",
        "capacity": {"storage": "9Gi"},
        "accessModes": ["ReadWriteOnce"],
    }
    volume = thing("v1", "PersistentVolume", "pv", spec=spec | fields)
    snapshot = cluster(*TWO, storage_class("ssd", "kubernetes.io/no-provisioner"), volume)
    assert plan(snapshot, stateful_set("1Gi")).count == count


def test_on_the_hosts_network_a_container_port_is_the_nodes():
    web = deployment(hostNetwork=True, ports=[{"containerPort": 80}])
    assert outcome(plan(cluster(*TWO), web)) == (2, "placement")
    assert plan(cluster(*TWO), deployment(ports=[{"containerPort": 80}])).count == 8


def test_an_extended_resource_is_named():
    web = deployment()
    web["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {
        "example.test/gpu": 1
    }
    answer = plan(cluster(node("a"), node("g", more={"example.test/gpu": "2"})), web)
    assert answer.reason.startswith("the pod needs 1 example.test/gpu")
    assert (answer.count, answer.fix) == (2, "Add 49 nodes like g.")


def test_a_small_block_is_a_wall_unless_the_cni_ignores_it():
    small, tiny = node("a", podCIDR="10.1.0.0/28"), deployment(200, cpu="1m")
    assert outcome(plan(cluster(small), tiny)) == (13, "addresses")
    assert outcome(plan(cluster(small, calico({"type": "calico-ipam"})), tiny)) == (110, "pods")


def test_a_node_without_a_block_makes_addresses_the_wall_and_a_dead_one_does_not():
    served = [ranges.pod_range("r", "10.1.0.0/24 by 24"), node("a", podCIDR="10.1.0.0/24")]
    answer = plan(cluster(*served, node("b", ready=False)), deployment(6))
    assert outcome(answer) == (4, "addresses")
    assert "kind: PodRange" in answer.fix
    dead = node("b", ready="Unknown", podCIDR="10.2.0.0/24")
    assert outcome(plan(cluster(*served, dead), deployment(6))) == (4, "cpu")


def test_the_claims_of_a_replica_must_fit_one_node_together():
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 100), *disk_node("b", 50), node("c"))
    answer = plan(snapshot, stateful_set("30Gi", "30Gi", replicas=3))
    assert outcome(answer) == (1, "disk")
    assert (
        answer.reason == "the pod needs 60Gi in pool ssd; "
        "the most free is 50Gi, on b (it can use 2 of the 3 nodes)"
    )
    assert answer.fix == "Add 2 nodes like a."


GOLD, SILVER = (io_limits.attributes_class(x, read_iops="5000") for x in ("gold", "silver"))


@pytest.mark.parametrize(
    ("stored", "planned", "why"),
    [
        ([GOLD], [], None),
        ([SILVER], [GOLD], None),
        ([SILVER], [], "VolumeAttributesClass gold does not exist"),
        ([io_limits.attributes_class("gold", read_iops="many")], [], "not a whole number"),
    ],
)
def test_a_claim_fits_only_if_its_attributes_class_is_valid(stored, planned, why):
    db = stateful_set("1Gi", replicas=1)
    db["spec"]["volumeClaimTemplates"][0]["spec"]["volumeAttributesClassName"] = "gold"
    answer = plan(cluster(*OUR_DISKS, *disk_node("a", 100), *stored), db, *planned)
    assert answer.count == (0 if why else 1)
    assert why is None or why in answer.reason


def test_an_attributes_class_that_cannot_be_read_is_an_assumption():
    db = stateful_set("1Gi", replicas=1)
    db["spec"]["volumeClaimTemplates"][0]["spec"]["volumeAttributesClassName"] = "gold"
    hidden = cluster(*OUR_DISKS, *disk_node("a", 100), forbidden=["volumeattributesclasses"])
    assert "VolumeAttributesClass gold could not be read" in str(plan(hidden, db).not_modelled)


def bound_claim(name, on):
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [on]}]}
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    return disks.claim(name, "90Gi", volumeName=name), thing(
        "v1", "PersistentVolume", name, spec=spec
    )


def test_a_claim_that_exists_costs_nothing_and_ties_its_replica():
    objects = *OUR_DISKS, *disk_node("a", 1), *disk_node("b", 100), *bound_claim("v0-db-0", "a")
    answer = plan(cluster(*objects), stateful_set("90Gi"))
    assert [each.count for each in answer.nodes] == [1, 1]


@pytest.mark.parametrize("pending", [{PENDING_CHANGE: '{"node":"a"}'}, {}])
def test_a_volume_with_no_node_yet_ties_its_claim_unless_its_create_is_cancelled(pending):
    claim = disks.claim("v0-db-0", "60Gi")
    claim["metadata"]["uid"] = "u"
    spec = {"node": "", "pool": "ssd", "volumeGroup": "ssd", "size": 60 * disks.GIB}
    record = ranges.manifest(DISK_VOLUMES, "pvc-u", spec=spec)
    record["metadata"]["annotations"] = pending
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 100), *disk_node("b", 1), claim, record)
    assert plan(snapshot, stateful_set("60Gi", replicas=1)).count == 1


@pytest.mark.parametrize(("mode", "count"), [("ReadWriteOnce", 4), ("ReadWriteOncePod", 1)])
def test_replicas_that_share_a_claim_share_its_node(mode, count):
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 10), *disk_node("b", 10))
    web = deployment(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "one"}}])
    assert plan(snapshot, disks.claim("one", "8Gi", accessModes=[mode]), web).count == count


def test_each_replica_has_its_own_ephemeral_volume():
    volume = {
        "name": "v",
        "ephemeral": {"volumeClaimTemplate": made.claim_template("", "4Gi", "ssd")},
    }
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 10))
    assert outcome(plan(snapshot, deployment(volumes=[volume]))) == (2, "disk")


def capacity(name, labels, **sizes):
    fields = {"storageClassName": "ssd", "nodeTopology": {"matchLabels": labels}} | sizes
    return thing("storage.k8s.io/v1", "CSIStorageCapacity", f"csi/{name}", **fields)


def test_another_drivers_capacity_is_shared_by_the_nodes_that_it_selects():
    objects = [
        storage_class("ssd", "other.test"),
        *zoned("4", "4", "4", "4"),
        capacity("x", {ZONE: "x"}, capacity="35Gi"),
        capacity("y", {ZONE: "y"}, capacity="900Gi", maximumVolumeSize="9Gi"),
    ]
    assert outcome(plan(cluster(*objects), stateful_set("10Gi"))) == (3, "disk")


def test_two_topolvm_classes_draw_on_one_device_class():
    host = node("a")
    host["metadata"]["annotations"] = {"capacity.topolvm.io/fast": str(45 * disks.GIB)}
    parameters = {"topolvm.io/device-class": "fast"}
    classes = [storage_class(x, "topolvm.io", parameters=parameters) for x in ("ssd", "xfs")]
    db = stateful_set("10Gi", "10Gi")
    db["spec"]["volumeClaimTemplates"][1]["spec"]["storageClassName"] = "xfs"
    assert outcome(plan(cluster(host, node("b"), *classes), db)) == (2, "disk")


def test_a_claim_without_a_class_gets_the_default():
    marked = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    default = OUR_DISKS[1] | {"metadata": {"name": "ssd", **marked}}
    snapshot = cluster(OUR_DISKS[0], default, *disk_node("a", 25))
    assert plan(snapshot, stateful_set("10Gi", storage_class=None)).count == 2


def test_a_missing_class_stops_every_replica_but_an_unreadable_one_is_assumed_to_fit():
    db = stateful_set("1Gi", replicas=2)
    answer = plan(cluster(*TWO, live=True), db)
    assert (*outcome(answer), answer.reason) == (0, "volumes", "StorageClass ssd does not exist")
    answer = plan(cluster(*TWO, live=True, forbidden=["storageclasses"]), db)
    assert answer.fits
    assert "StorageClass ssd cannot be read" in answer.not_modelled[0]


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"schedulerName": "volcano"}, "scheduler volcano"),
        ({"runtimeClassName": "kata"}, "RuntimeClass kata"),
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"schedulingGates": [{"name": "g"}]}, "scheduling gates"),
        ({"priorityClassName": "system-cluster-critical"}, "evicting pods of lower priority"),
        ({"priorityClassName": "unheard-of"}, "PriorityClass unheard-of"),
    ],
)
def test_what_is_not_modelled_is_named(spec, named):
    snapshot = cluster(*TWO, pod("there", "a"))
    assert plan(snapshot, deployment()).not_modelled == []
    [found] = plan(snapshot, deployment(**spec)).not_modelled
    assert named in found


def test_a_quota_whose_spec_is_not_in_the_file_is_named():
    quotas = [thing("v1", "ResourceQuota", f"{x}/q") for x in ("default", "other")]
    assert plan(cluster(*TWO, *quotas), deployment()).not_modelled == ["ResourceQuota default/q"]


def test_without_the_pods_the_answer_is_unknown_and_not_zero():
    answer = plan(cluster(*TWO, forbidden=["pods"]), deployment())
    assert (answer.fits, answer.count, answer.reason) == (None, None, "pods is forbidden")


def test_several_workloads_share_the_capacity():
    job = made.workload("Job", "batch", 50, made.pod_spec(), completions=3)
    answer = plan(
        cluster(*TWO), job, thing("v1", "Service", "s"), deployment(6), pod("one", cpu="0")
    )
    assert (answer.wanted, answer.count, answer.wall) == (10, 9, "cpu")


def test_a_headroom_is_planned_as_its_placeholders():
    spec = {"placeholder": {"requests": {"cpu": "3"}}, "size": {"linear": {"nodesPerReplica": 0.5}}}
    answer = plan(cluster(*TWO), thing("elbowroom.dev/v1alpha1", "Headroom", "h", spec=spec))
    assert (answer.wanted, *outcome(answer)) == (4, 2, "cpu")


def test_a_scaler_sets_the_replicas_of_its_target():
    spec = {
        "target": {"kind": "Deployment", "name": "web"},
        "size": {"linear": {"coresPerReplica": 2}},
    }
    scaler = thing("elbowroom.dev/v1alpha1", "ProportionalScaler", "s", spec=spec)
    assert plan(cluster(*TWO), scaler, deployment()).count == 4
    alone = plan(cluster(*TWO), scaler)
    assert (alone.wanted, alone.fits) == (4, None)


def test_a_disk_pool_counts_the_nodes_that_have_its_group():
    answer = plan(cluster(*disk_node("a", 10), node("b")), disks.pool("fast", "ssd"))
    assert (answer.wanted, *outcome(answer)) == (2, 1, "disk")
    assert "10Gi free" in answer.summary


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (thing("v1", "ConfigMap", "s"), "it holds ConfigMap"),
        (thing("extensions/v1beta1", "Deployment", "d"), "Deployment in apps/v1"),
        (thing("apps/v1", "Deployment", "web"), "Deployment web: its pod has no containers"),
        (deployment(cpu="lots"), "Deployment web: 'lots' is not a quantity"),
        (deployment(cpu="-1"), "cpu is negative"),
        (deployment("many"), "spec.replicas: Expected int"),
        (deployment(-2), "asks for -2 pods"),
        (deployment(topologySpreadConstraints=made.spread(ZONE, skew=0)), "maxSkew"),
        (stateful_set("0"), "v0 needs resources.requests.storage"),
    ],
)
def test_a_bad_workload_is_refused_with_its_cause(document, cause):
    with pytest.raises(BadInput, match=cause):
        plan(cluster(*TWO), document)


def test_what_lies_beside_a_workload_counts_as_applied():
    daemons = made.workload("DaemonSet", "logs", None, made.pod_spec("1"))
    four_blocks = ranges.pod_range("r", "10.1.0.0/22 by 24")
    answer = plan(cluster(group(cpu="2"), live=True), daemons, four_blocks, deployment(20), group())
    # The group keeps its status, so each node has 2 cores, less 1 for the daemon.
    assert (answer.wanted, *outcome(answer)) == (20, 4, "addresses")


def test_only_a_small_block_is_said_to_mislead_the_scheduler():
    nodes = node("small", podCIDR="10.1.0.0/28"), node("blockless", ready=False)
    notes = plan(cluster(*nodes), deployment(20, cpu="1m")).notes
    assert any(note.endswith("more pods on small than can start there.") for note in notes)


def test_a_plan_picks_the_groups_that_the_operator_will():
    groups = group("large", cpu="40", template={"maxPods": 500}), group("small", cpu="4050m")
    snapshot = cluster(*groups, *(pod(f"p{i}", cpu="100m") for i in range(400)))
    simulator = ScaleUpSimulator(snapshot, snapshot[ALL_NODE_GROUPS])
    simulator.place_all([simulator.scheduler.pending_pod(each) for each in waiting_pods(snapshot)])
    answer = plan(cluster(*groups, live=True), deployment(400, cpu="100m"))
    assert [each.added_by for each in answer.nodes] == list(simulator.added.elements()) == ["large"]


def test_working_out_a_fix_takes_no_capacity_from_the_next_workload():
    web = deployment(8, topologySpreadConstraints=made.spread(ZONE))
    answer = plan(cluster(*zoned("1", "4")), web, deployment(2, name="api"))
    assert answer.count == 3 + 2
    assert answer.summary.splitlines()[1] == "2 replicas of Deployment default/api fit."
