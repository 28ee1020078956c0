import ipaddress
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.kube import yamltext
from elbowroom.kube.errors import BadInput
from elbowroom.reports.plan.adding import add_nodes
from elbowroom.reports.plan.node_failure import plan_outage
from elbowroom.reports.plan.outages import remarks
from tests.reports.plan.planning import OUR_DISKS, cluster, disk_node, group, member, outcome, plan
from tests.reports.plan.test_workloads import bound_claim
from tests.support import ranges
from tests.support import workloads as made
from tests.support.ranges import config_map, pod_range
from tests.support.snapshots import cilium, kubeadm, thing
from tests.support.workloads import HOST, deployment, node, pod, stateful_set

FOUR_BLOCKS = pod_range("r", "10.1.0.0/22 by 24")
WIDE = pod_range("r", "10.1.0.0/16 by 24")
FIRST = node("n1", podCIDR="10.1.0.0/24")


def fixed(answer):
    return yamltext.load_all(answer.fix)


def test_nodes_that_wait_take_their_blocks_first():
    assert outcome(add_nodes(cluster(FOUR_BLOCKS, FIRST), 3, None)) == (3, None)
    answer = add_nodes(cluster(FOUR_BLOCKS, FIRST, node("n2", ready=False)), 3, None)
    assert outcome(answer) == (2, "addresses")
    assert (
        answer.summary == "Only 2 of 3 more nodes like n2 fit: there are not enough IP addresses."
    )


def test_like_chooses_the_ranges_and_the_size_of_block():
    objects = [
        pod_range("r", "10.1.0.0/22"),
        pod_range("gpu", "10.2.0.0/23 by 24", labels={"gpu": "yes"}),
        FIRST,
        node("small", pods=30, podCIDR="10.1.1.0/26"),
        node("gpu", labels={"gpu": "yes"}, podCIDR="10.2.0.0/24"),
    ]
    counts = [add_nodes(cluster(*objects), 99, name).count for name in ("n1", "small", "gpu")]
    assert counts == [2, 11, 3]
    with pytest.raises(BadInput, match="no node 'smal': did you mean small"):
        add_nodes(cluster(*objects), 1, "smal")


def test_ranges_that_overlap_count_once():
    assert add_nodes(cluster(FOUR_BLOCKS, pod_range("s", "10.1.0.0/21 by 24")), 99, None).count == 8


def test_where_the_cni_ignores_blocks_nothing_is_guessed():
    answer = add_nodes(cluster(FOUR_BLOCKS, FIRST, cilium(ipam="cluster-pool")), 9, None)
    assert (answer.fits, answer.count) == (None, None)
    assert "ignores node blocks" in answer.reason


def test_the_fix_for_the_built_in_allocator_takes_its_range_over():
    config = kubeadm("networking: {podSubnet: 10.1.0.0/22, serviceSubnet: 10.96.0.0/12}")
    answer = add_nodes(cluster(config, FIRST), 40, None)
    assert outcome(answer) == (3, "addresses")
    old, new = (each["spec"]["ipv4"] for each in fixed(answer))
    assert (old["cidr"], new["cidr"]) == ("10.1.0.0/22", "10.1.64.0/18")
    assert any("allocate-node-cidrs" in step for step in answer.steps)
    assert not any("elbowroom import" in step for step in answer.steps)
    assert "allocate-node-cidrs" in add_nodes(cluster(config, FIRST, *fixed(answer)), 40, None).fix


def test_the_fix_stays_inside_flannels_network():
    settings = {"net-conf.json": json.dumps({"Network": "10.0.0.0/15"})}
    flannel = config_map("kube-flannel", "kube-flannel-cfg", settings)
    [new] = fixed(add_nodes(cluster(FOUR_BLOCKS, FIRST, flannel), 9, None))
    assert new["spec"]["ipv4"]["cidr"] == "10.0.0.0/20"


@settings(max_examples=40)
@given(
    wanted=st.integers(5, 3000),
    starts=st.lists(st.integers(0, 12), min_size=3, max_size=3, unique=True),
    dual=st.booleans(),
)
def test_the_fix_overlaps_nothing_and_makes_the_nodes_fit(wanted, starts, dual):
    pods, services, machines = (f"10.{start}.0.0" for start in starts)
    family_ranges = [f"{pods}/22 by 24", *(["fd00:0:1::/56 by 64"] if dual else [])]
    objects = [
        pod_range("range-1", *family_ranges),
        thing("networking.k8s.io/v1", "ServiceCIDR", "k", spec={"cidrs": [f"{services}/16"]}),
        ranges.node("n1", f"{pods}/24", ip=machines),
    ]
    [new] = fixed(add_nodes(cluster(*objects), wanted, None))
    assert new["spec"].keys() == objects[0]["spec"].keys()
    cidr = ipaddress.ip_network(new["spec"]["ipv4"]["cidr"])
    used = f"{pods}/22", f"{services}/16", f"{machines}/16"
    assert cidr.is_private
    assert not any(cidr.overlaps(ipaddress.ip_network(each)) for each in used)
    assert add_nodes(cluster(*objects, new), wanted, None).fits


def test_a_groups_maximum_and_its_network_are_walls_too():
    one = member("w-1", podCIDR="10.1.0.0/24")
    answer = add_nodes(cluster(WIDE, one, group(most=3, replicas=1, members=["w-1"])), 5, None)
    assert outcome(answer) == (2, "nodes")
    assert '{"spec":{"scaling":{"max":6}}}' in answer.fix
    cramped = group(replicas=3, members=["w-1"], freeAddresses=4)
    assert outcome(add_nodes(cluster(WIDE, one, cramped), 5, None)) == (2, "addresses")


def test_a_group_that_has_never_worked_adds_nothing_and_is_named():
    setback = {"reason": "AlreadyManaged", "message": "NodeGroup w scales it", "failures": 0}
    broken = group("twin", setback=setback | {"time": "2030-01-01T00:00:00Z", "generation": 1})
    working = group(most=3, replicas=1, members=["w-1"])
    answer = add_nodes(
        cluster(WIDE, member("w-1", podCIDR="10.1.0.0/24"), working, broken), 5, None
    )
    assert outcome(answer) == (2, "nodes")
    assert "NodeGroup twin fails to add nodes: NodeGroup w scales it." in answer.notes


def test_a_node_group_is_planned_at_its_maximum():
    answer = plan(cluster(FOUR_BLOCKS, FIRST), group(most=10, replicas=1))
    assert (answer.wanted, *outcome(answer)) == (10, 3, "addresses")
    assert plan(cluster(FOUR_BLOCKS, FIRST), *fixed(answer), group(most=10, replicas=1)).fits


def test_replicas_count_the_nodes_that_a_group_would_add_less_their_daemons():
    daemons = made.workload("DaemonSet", "default/logs", None, made.pod_spec("1"))
    answer = plan(cluster(FOUR_BLOCKS, FIRST, group(), daemons), deployment(19))
    assert outcome(answer) == (4 + 3 * 3, "addresses")
    assert "NodeGroup w would add 3 nodes." in answer.notes
    assert plan(cluster(FOUR_BLOCKS, FIRST, group(), daemons, *fixed(answer)), deployment(19)).fits


def test_a_group_without_scaling_is_named_in_the_fix():
    objects = WIDE, member("w-1", podCIDR="10.1.0.0/24"), group(most=0, replicas=1, members=["w-1"])
    assert plan(cluster(*objects), deployment(9)).fix == "kubectl scale nodegroup w --replicas 3"


def test_a_pod_too_large_for_a_groups_disk_gets_no_node_there():
    objects = [WIDE, *OUR_DISKS, *disk_node("a", 10, podCIDR="10.1.0.0/24"), group(disk="50Gi")]
    db = stateful_set("40Gi", "40Gi", replicas=2)
    answer = plan(cluster(*objects), db)
    assert outcome(answer) == (0, "disk")
    assert "a new node of NodeGroup w would not help" in answer.reason
    answer = plan(cluster(*objects, group("big", disk="100Gi")), db)
    assert (answer.fits, [x.added_by for x in answer.nodes if x.count]) == (True, ["big", "big"])


def test_the_busiest_nodes_are_lost_and_only_their_workloads_move():
    objects = [
        *(node(name) for name in "abc"),
        pod("big", "b", cpu="3", owner="ReplicaSet/r"),
        pod("daemon", "b", owner="DaemonSet/d"),
        pod("small", "a", cpu="2"),
        made.placeholder("spare", "c", cpu="4"),
    ]
    answer = plan_outage(cluster(*objects), lose_busiest=1)
    assert (answer.fits, answer.wanted, answer.lost_nodes) == (True, 1, ["b"])
    assert [(each.name, each.count) for each in answer.nodes] == [("c", 1)]
    answer = plan_outage(cluster(*objects), lose_busiest=2)
    assert (answer.wanted, *outcome(answer), answer.fix) == (2, 1, "cpu", "Add 1 node like c.")
    assert "No controller would recreate these pods: default/small." in answer.notes
    assert outcome(plan_outage(cluster(*objects), lose_busiest=9)) == (0, "nodes")


@pytest.mark.parametrize(("owner", "assumed"), [(None, [remarks.BARE]), ("ReplicaSet/r", [])])
def test_room_for_a_pod_that_nothing_creates_again_is_no_sure_yes(owner, assumed):
    answer = plan_outage(cluster(node("a"), node("b"), pod("p", "a", owner=owner)), lose_busiest=1)
    assert (answer.fits, answer.not_modelled) == (True, assumed)


def test_a_pod_cannot_leave_its_local_volume_or_break_its_anti_affinity():
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    objects = node("a"), node("b"), pod("db", "a", volumes=volumes), *bound_claim("data", "a")
    assert outcome(plan_outage(cluster(*objects), lose_busiest=1)) == (0, "disk")
    apart = {"labels": {"app": "web"}, "affinity": made.pod_rule("podAntiAffinity", "web", HOST)}
    twins = node("a"), node("b"), pod("one", "a", **apart), pod("two", "b", **apart)
    assert outcome(plan_outage(cluster(*twins), lose_busiest=1)) == (0, "placement")


def test_a_lost_zone_still_counts_in_a_topology_spread():
    nodes = [node(name, labels={made.ZONE: name}) for name in "abc"]
    for policy, count in (("Ignore", 0), ("Honor", 1)):
        rule = made.spread(made.ZONE, nodeTaintsPolicy=policy)
        pods = [pod(x, x, {"app": "web"}, topologySpreadConstraints=rule) for x in "abc"]
        assert plan_outage(cluster(*nodes, *pods), lose_busiest=1).count == count


def test_a_file_that_lacks_a_kind_gives_no_confident_answer():
    assert (
        plan_outage(cluster(node("a"), node("b")), lose_busiest=1).reason == "the file has no Pods"
    )
    in_use = FOUR_BLOCKS | {"status": {"nodes": 4}}
    assert add_nodes(cluster(in_use), 1, None).reason == "the file has no Nodes"
    assert plan(cluster(pod("p", "a")), deployment()).reason == "the file has no Nodes"


def test_the_fix_tries_each_kind_of_node_on_all_the_pods():
    gpu = {"gpu": "yes"}
    objects = [
        node("lost", "8", labels=gpu),
        pod("any", "lost", cpu="3"),
        pod("picky", "lost", cpu="2", nodeSelector=gpu),
        node("commonest", "4"),
        node("gpu", "5", labels=gpu),
        *(pod(x, x, cpu="4", owner="DaemonSet/d") for x in ("commonest", "gpu")),
    ]
    assert plan_outage(cluster(*objects), lose_busiest=1).fix == "Add 1 node like gpu."


@pytest.mark.parametrize(("priority", "evicts"), [(5, False), (4, True)])
def test_evicting_is_named_only_where_a_pod_ranks_lower(priority, evicts):
    stay = pod("high", "b", priority=9), pod("low", "b", priority=priority)
    objects = node("a"), node("b"), pod("moves", "a", cpu="4", priority=5), *stay
    answer = plan_outage(cluster(*objects, made.placeholder("spare", "b")), lose_busiest=1)
    assert any("evicting" in each for each in answer.not_modelled) == evicts
