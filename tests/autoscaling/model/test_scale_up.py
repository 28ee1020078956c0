from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import explanation, scale_up
from elbowroom.kube import meta
from tests.reports.plan.planning import OUR_DISKS, cluster, group, member
from tests.support import disks
from tests.support import workloads as made
from tests.support.ranges import pod_range
from tests.support.workloads import HOST, pod

WIDE = pod_range("r", "10.1.0.0/16 by 24")


def simulate(*objects):
    snapshot = cluster(*objects, live=True)
    simulator = scale_up.ScaleUpSimulator(snapshot, snapshot[ALL_NODE_GROUPS])
    pending_pods = scale_up.in_packing_order(
        map(simulator.scheduler.pending_pod, scale_up.waiting_pods(snapshot))
    )
    left = explanation.explain_each(simulator, simulator.place_all(pending_pods))
    return dict(simulator.added), Counter(each.wall for each in left.values())


def waiting(count, **spec):
    return [pod(f"p{index}", **spec) for index in range(count)]


def test_the_group_that_wastes_least_scales_up():
    groups = WIDE, group("large", cpu="16"), group("small", cpu="4")
    assert simulate(*groups, *waiting(3)) == ({"small": 1}, {})
    assert simulate(*groups, *waiting(1, cpu="5")) == ({"large": 1}, {})
    assert simulate(*groups, *waiting(3, cpu="5"), pod("tiny")) == ({"large": 1}, {})
    apart = {"labels": {"app": "web"}, "affinity": made.pod_rule("podAntiAffinity", "web", HOST)}
    assert simulate(*groups, *waiting(5, cpu="3", **apart)) == ({"small": 5}, {})


def test_a_disk_that_nobody_asked_for_is_waste():
    assert simulate(WIDE, group("a", disk="100Gi"), group("b"), *waiting(1)) == ({"b": 1}, {})
    both = group("a", disk="500Gi"), group("b", disk="50Gi")
    assert simulate(WIDE, *both, *waiting(1)) == ({"b": 1}, {})


def test_launching_nodes_count_unless_their_group_fails():
    assert simulate(WIDE, group(replicas=2), *waiting(9)) == ({"w": 1}, {})
    setback = {"reason": "R", "message": "no capacity", "failures": 1, "generation": 1}
    failing = group(replicas=2, setback=setback | {"time": "2030-01-01T00:00:00Z"})
    assert simulate(WIDE, failing, *waiting(8)) == ({}, {"nodes": 8})
    assert simulate(WIDE, failing, group("other"), *waiting(8)) == ({"other": 2}, {})


def test_a_node_that_has_only_just_registered_is_still_launching():
    workers = group(replicas=1, members=["w-1"], disk="100Gi")
    db = disks.claim("data", "80Gi"), disks.pod("db", "data")
    for made_at, added in ((meta.utc_now(), {}), ("2020-01-01T00:00:00Z", {"w": 1})):
        for state in ({"ready": False}, {"podCIDR": "10.1.0.0/24"}):
            young = member("w-1", **state)
            young["metadata"]["creationTimestamp"] = made_at
            assert simulate(WIDE, *OUR_DISKS, workers, young, *db) == (added, {})


def test_a_groups_taints_and_labels_decide_whom_it_serves():
    template = {"labels": {"gpu": "yes"}, "taints": [{"key": "gpu", "effect": "NoSchedule"}]}
    gpu = WIDE, group(template=template)
    assert simulate(*gpu, *waiting(1)) == ({}, {"placement": 1})
    fitting = {"nodeSelector": {"gpu": "yes"}, "tolerations": [{"operator": "Exists"}]}
    assert simulate(*gpu, *waiting(1, **fitting)) == ({"w": 1}, {})


def test_no_vm_is_added_where_nothing_assigns_pod_cidrs_and_a_node_needs_one():
    big = waiting(1, cpu="4")
    assert simulate(group(), made.node("n", "1", ready=False), *big) == ({}, {"addresses": 1})
    assert simulate(group(), made.node("n", "1"), *big) == ({"w": 1}, {})


def test_an_unhelpful_node_is_recorded_by_placing_a_pod_and_not_by_asking():
    taints = [{"key": "agent-not-ready", "effect": "NoSchedule"}]
    tainted = member("w-1", podCIDR="10.1.0.0/24", taints=taints)
    tainted["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    snapshot = cluster(WIDE, group(replicas=1, members=["w-1"]), tainted, pod("p"), live=True)
    [workers] = snapshot[ALL_NODE_GROUPS]
    simulator = scale_up.ScaleUpSimulator(snapshot, [workers])
    [pending] = map(simulator.scheduler.pending_pod, scale_up.waiting_pods(snapshot))
    assert "would be like w-1" in simulator.pod_blocker(workers, pending).reason
    assert "would be like w-1" in explanation.explain(simulator, pending).reason
    assert simulator.unhelpful_nodes == set()
    assert simulator.place(pending) is None
    assert simulator.unhelpful_nodes == {"w-1"}


def test_gated_nominated_and_foreign_pods_add_no_node():
    nominated = pod("n") | {"status": {"nominatedNodeName": "somewhere"}}
    others = pod("g", schedulingGates=[{"name": "g"}]), pod("f", schedulerName="other"), nominated
    assert simulate(WIDE, group(), *others) == ({}, {})


@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(1, 9), max_size=30),
    groups=st.lists(
        st.tuples(st.integers(0, 2), st.integers(2, 6), st.sampled_from("48")), max_size=3
    ),
    mask=st.integers(21, 24),
    addresses=st.integers(0, 12),
)
def test_no_node_is_added_past_a_wall_and_a_second_pass_adds_none(sizes, groups, mask, addresses):
    def decide(more):
        return simulate(
            pod_range("r", f"10.1.0.0/{mask} by 24"),
            *(pod(f"p{index}", cpu=str(size)) for index, size in enumerate(sizes)),
            *(
                group(f"g{i}", most, has + more.get(f"g{i}", 0), cpu, freeAddresses=addresses)
                for i, (has, most, cpu) in enumerate(groups)
            ),
        )[0]

    added, coming = decide({}), sum(has for has, _, _ in groups)
    assert sum(added.values()) <= max(0, min(2 ** (24 - mask), addresses) - coming)
    assert all(has + added.get(f"g{i}", 0) <= most for i, (has, most, _) in enumerate(groups))
    assert decide(added) == {}


def test_a_pod_with_several_claims_is_served_by_a_nomination_only_while_it_preempts():
    workers = group(disk="100Gi")
    small = made.node("small", "4", podCIDR="10.1.0.0/24")
    db = disks.pod("db", "a", "b") | {"status": {"nominatedNodeName": "small"}}
    objects = WIDE, *OUR_DISKS, workers, small, db, *(disks.claim(x, "40Gi") for x in "ab")
    victim = pod("victim", "small", priority=-1)
    assert simulate(*objects, victim) == ({"w": 1}, {})
    victim["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    assert simulate(*objects, victim) == ({}, {})
    victim["spec"]["priority"] = 0
    assert simulate(*objects, victim) == ({"w": 1}, {})
