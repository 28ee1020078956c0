"""Small states of Calico. test_against_plugin.py checks the same rules against the plug-in."""

import random

import msgspec
import pytest

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.autoscaling.model.pending_pods import PendingPods
from elbowroom.kube import documents, meta
from elbowroom.kube.objects.pod import Pod
from elbowroom.reports import metrics
from elbowroom.reports.html import render
from elbowroom.reports.plan import adding
from elbowroom.reports.status import display
from elbowroom.reports.status.status_report import status
from tests.reports.plan.planning import plan
from tests.support import cni_pools as c
from tests.support import walls
from tests.support.address_reports import findings, found, through_a_file, why_of
from tests.support.ranges import config_map
from tests.support.snapshots import calico, cilium, thing

NODES = c.node("a", "192.168.1.1"), c.node("b", "192.168.1.2")
POOL = c.ip_pool("first", "10.8.0.0/25", natOutgoing=True, vxlanMode="CrossSubnet")
# Every block is claimed, and 30 addresses are free in that of b.
CLAIMED = c.block("10.8.0.0/26", "a", 64), c.block("10.8.0.64/26", "b", 34)
ON_A = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
POOLS_KEY = "cni.projectcalico.org/ipv4pools"


def cluster(*manifests, **options):
    return c.read(c.CALICO, *NODES, *manifests, **options)


def installation(*cidrs):
    network = {"ipPools": [{"cidr": each} for each in cidrs]}
    return thing(
        "operator.tigera.io/v1", "Installation", "default", spec={"calicoNetwork": network}
    )


def test_with_borrowing_the_wall_is_free_addresses():
    report = status(cluster(POOL, *CLAIMED))
    [pool] = msgspec.to_builtins(report.addresses.ranges)
    assert (report.addresses.ipam, pool["freeBlocks"], pool["freeAddresses"]) == ("calico", 0, 30)
    assert (report.walls[0].used, report.walls[0].free, report.more_nodes.count) == (98, 30, 1)
    assert plan(cluster(POOL, *CLAIMED), c.deployment(40, **ON_A)).count == 30
    samples = {x.name: x.samples for x in metrics.families(report, meta.utc_now())}
    assert samples["elbowroom_wall_free"][0].value == 30


def test_with_strict_affinity_the_wall_is_free_blocks():
    snapshot = cluster(POOL, *CLAIMED, c.ipam_config(strict=True))
    report = status(snapshot)
    assert report.summary == "No more nodes fit: pod addresses have run out."
    assert report.more_nodes.reason == "no free /26 in IPPool first: add an IPPool"
    assert plan(snapshot, c.deployment(40, **ON_A)).count == 0
    assert plan(snapshot, c.deployment(40)).count == 30


@pytest.mark.parametrize("api", [c.V1, c.V3])
def test_both_api_groups_count_alike_also_in_a_snapshot(api):
    pool = c.ip_pool("first", "10.8.0.0/24", api=api)
    held = c.block("10.8.0.0/26", "a", 10, api)
    kept = c.reservation("10.8.0.8/29", "10.8.0.12", "10.8.0.64/26", "10.8.0.128/30", api=api)
    snapshot = cluster(pool, held, kept, c.ipam_config(True, api=api))
    for each in (snapshot, through_a_file(snapshot)):
        report = status(each)
        [pool] = report.addresses.ranges
        assert (pool.used_addresses, pool.free_addresses, pool.free_blocks) == (10, 48 + 124, 2)
        # Node b has yet to claim one of the two.
        assert report.more_nodes.count == 1


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({}, 8),
        ({"disabled": True}, 0),
        ({"assignmentMode": "Manual"}, 0),
        ({"allowedUses": ["Tunnel", "LoadBalancer"]}, 0),
        ({"nodeSelector": "has(gpu)"}, 0),
        ({"namespaceSelector": "team == 'blue'"}, 0),
        ({"metadata": {"deletionTimestamp": c.LONG_AGO}}, 0),
    ],
)
def test_only_a_pool_that_serves_the_pod_counts(fields, count):
    full = c.ip_pool("full", "10.8.0.0/26"), CLAIMED[0]
    snapshot = cluster(*full, c.ip_pool("other", "10.9.0.0/29", 29, **fields))
    assert plan(snapshot, c.deployment(20)).count == count


def test_an_annotation_names_the_pools_and_costs_only_its_own_pods():
    manual = c.ip_pool("manual", "10.9.0.0/29", 29, assignmentMode="Manual", nodeSelector="!all()")
    blue = thing("v1", "Namespace", "blue", metadata={"annotations": {POOLS_KEY: '["manual"]'}})
    snapshot = through_a_file(cluster(POOL, manual, blue))
    assert plan(snapshot, c.deployment(20, "blue")).count == 8
    for text, count in (('["10.9.0.0/29"]', 8), ('["none"]', 0), ("[" * 9999, 0)):
        assert plan(snapshot, c.deployment(20, annotations={POOLS_KEY: text})).count == count
    odd = c.pod("odd", "a", annotations={POOLS_KEY: "{"})
    assert status(cluster(POOL, odd)).addresses == status(cluster(POOL)).addresses


@pytest.mark.parametrize(
    ("claimed", "count"), [(c.LONG_AGO, 64), ("2999-01-01T00:00:00Z", 0), (None, 0)]
)
def test_a_release_that_dates_its_claims_takes_over_an_old_empty_block(claimed, count):
    blocks = (
        c.block("10.8.0.0/26", "a", 64, claimed=None),
        c.block("10.8.0.64/26", "b", 0, claimed=claimed),
    )
    snapshot = cluster(POOL, *blocks, c.ipam_config(strict=True))
    assert plan(snapshot, c.deployment(99, **ON_A)).count == count


def test_a_node_stops_at_its_limit_of_blocks():
    pool, held = c.ip_pool("first", "10.8.0.0/24", 30), c.block("10.8.0.0/30", "a", 4)
    snapshot = cluster(pool, held, c.ipam_config(True, 1))
    report = plan(snapshot, c.deployment(5, **ON_A))
    assert (report.count, report.changes[0].body) == (0, {"spec": {"maxBlocksPerHost": 28}})
    assert {("node-at-block-limit", "Node/a"), ("block-too-small", "IPPool/first")} <= found(
        snapshot
    )
    assert plan(cluster(pool), c.deployment(99, **ON_A)).count == 80


def test_the_fix_is_a_pool_like_todays_that_overlaps_nothing():
    proxy = config_map("kube-system", "kube-proxy", {"config.conf": "clusterCIDR: 10.8.0.0/25"})
    others = c.ip_pool("off", "10.8.0.128/25", disabled=True), c.reservation("10.8.1.0/24")
    state = (POOL, *CLAIMED, *others, proxy, c.ipam_config(strict=True))
    report = adding.add_nodes(cluster(*state), 4, None)
    [manifest] = documents.parse(report.fix.encode())
    same = {"blockSize": 26, "natOutgoing": True, "vxlanMode": "CrossSubnet"}
    assert manifest["spec"] == same | {"cidr": "10.8.2.0/24", "nodeSelector": "all()"}
    assert [each for each in report.steps if "InterfaceNamePrefix" in each]
    assert adding.add_nodes(cluster(*state, manifest), 4, None).fits
    assert plan(cluster(*state), manifest, c.deployment(100)).fits


def test_under_the_tigera_operator_the_fix_is_an_entry_of_the_installation():
    owned = POOL | {
        "metadata": {"name": "first", "labels": {"app.kubernetes.io/managed-by": "tigera-operator"}}
    }
    snapshot = c.read(*NODES, installation("10.8.0.0/25"), owned, *CLAIMED)
    report = plan(snapshot, c.deployment(40))
    entry = report.changes[0].body["value"]
    assert (entry["encapsulation"], entry["natOutgoing"]) == ("VXLANCrossSubnet", "Enabled")
    assert "kubectl patch installation.operator.tigera.io default --type json" in report.fix


def grown(free, strict=False):
    """Return a cluster whose group may add a node for each of five large pods."""
    group = walls.group("workers", 0, 9, newNode={"allocatable": {"cpu": "100", "pods": "110"}})
    large = [{"name": "main", "resources": {"requests": {"cpu": "99"}}}]
    pods = [thing("v1", "Pod", f"default/p{n}", spec={"containers": large}) for n in range(5)]
    blocks = CLAIMED[0], c.block("10.8.0.64/26", "b", 64 - free)
    return cluster(POOL, *blocks, group, *pods, c.ipam_config(strict))


@pytest.mark.parametrize(
    ("free", "strict", "nodes"), [(30, False, 5), (5, False, 2), (1, False, 0), (30, True, 0)]
)
def test_growth_and_rolls_buy_no_node_without_addresses_for_its_tunnel_and_a_pod(
    free, strict, nodes
):
    snapshot = grown(free, strict)
    assert PendingPods(snapshot).simulator.added["workers"] == nodes
    assert bool(scale_up_limits.free_pod_cidrs(snapshot, snapshot[ALL_NODE_GROUPS][0])) == bool(
        nodes
    )
    if nodes < 5:
        report = why_of(snapshot, "p4")
        assert (report.wall, report.changes[0].kind) == ("addresses", "IPPool")


def test_why_explains_a_bound_pod_and_a_node_without_addresses():
    stuck = c.pod("stuck", "a", "Pending")
    snapshot = cluster(POOL, *CLAIMED, stuck, c.node("new"), c.ipam_config(strict=True))
    for name in ("stuck", "node/a", "node/new"):
        report = why_of(snapshot, name)
        assert (report.waiting, report.wall) == (True, "addresses")
        assert "no free /26 in IPPool first" in report.reason and "kind: IPPool" in report.fix
    assert not why_of(snapshot, "node/b").waiting
    assert status(snapshot).addresses.waiting_nodes == ["new"]
    assert why_of(cluster(POOL, *CLAIMED, stuck), "stuck").wall is None


def test_a_trial_leaves_the_pools_as_they_were():
    dice, small = random.Random(1), c.ip_pool("small", "10.9.0.0/27", 30, ipipMode="Always")
    blocks = c.block("10.9.0.0/30", "a", 3), c.block("10.9.0.4/30", "gone", 0)
    scheduler = ClusterScheduler(cluster(small, *blocks, *c.pods_in(blocks[0])))
    [pool] = scheduler.addresses.pools.pools

    def state():
        return +pool.unclaimed, +pool.held, +pool.used, dict(pool.spare), sorted(pool.reclaimable)

    before, pending = state(), scheduler.pending_pod(meta.convert(c.pod("new", ""), Pod))
    for _ in range(30):
        with scheduler.trial():
            for _ in range(dice.randrange(80)):
                node = scheduler.node_infos[dice.choice("ab")]
                if node.pods and dice.random() < 0.25:
                    scheduler.remove_pod(dice.choice(list(node.pods)), node)
                else:
                    scheduler.schedule(pending)
        assert state() == before


def test_the_rows_and_the_map_show_the_blocks():
    snapshot = cluster(POOL, *CLAIMED)
    [row] = display.of(status(snapshot)).ranges
    assert (row.used, row.free, row.remarks) == (
        "98",
        "30",
        ["10.8.0.0/25 by /26", "0 blocks free"],
    )
    assert "10.8.0.64/26: b" in render.status_page(snapshot)


def test_days_left_follow_the_addresses():
    past = walls.history_of({"addresses": range(68, 98, 3)})
    assert status(cluster(POOL, *CLAIMED, past)).walls[0].days_left == 10


@pytest.mark.parametrize(
    ("snapshot", "reason"),
    [
        (lambda: cluster(), "etcd datastore"),
        (lambda: cluster(POOL, forbidden=["ipamblocks"]), "ipamblocks is forbidden"),
        (lambda: cluster(POOL, forbidden=["ipamconfigs"]), "ipamconfigs is forbidden"),
        (lambda: cluster(POOL, live=False), "the file has no IPAMBlocks"),
        (lambda: through_a_file(cluster(POOL), without=["ipamblocks"]), "take a new one"),
        (lambda: cluster(POOL, c.ip_pool("wide", "10.8.0.0/16")), "overlap"),
        (lambda: cluster(c.ip_pool("p", "10.8.0.0/16", nodeSelector="a ~ 'b'")), "cannot be read"),
        (
            lambda: cluster(c.ip_pool("p", "10.8.0.0/16", assignmentMode="New")),
            "assignmentMode New",
        ),
        (lambda: cluster(POOL, cilium()), "installed too"),
    ],
)
def test_what_cannot_be_counted_is_unknown_with_the_reason(snapshot, reason):
    report = status(snapshot())
    assert (report.addresses.free_addresses, report.more_nodes.count) == (None, None)
    assert reason in report.addresses.reason


def test_pools_do_not_count_under_host_local_and_do_without_a_configuration():
    host_local = calico({"type": "host-local"})
    assert status(c.read(host_local, *NODES, POOL, *CLAIMED)).addresses.ipam is None
    assert status(c.read(*NODES, POOL, *CLAIMED)).addresses.free_addresses == 30


def test_doctor_finds_nothing_in_a_sound_cluster_and_each_fault_in_another():
    held = c.block("10.8.0.0/26", "a", 3)
    assert findings(cluster(POOL, held, *c.pods_in(held))) == []
    spec = {"node": "b", "cidr": "10.8.0.0/26", "state": "confirmed", "deleted": "false"}
    faults = (
        *(held, *c.pods_in(held)[1:], c.block("10.8.0.64/26", "gone", 0)),
        thing(c.V1, "BlockAffinity", "b-10-8-0-0-26", spec=spec),
        c.ip_pool("machines", "192.168.0.0/16"),
    )
    snapshot = through_a_file(cluster(POOL, *faults))
    assert found(snapshot) == {
        ("address-of-missing-pod", "IPAMBlock/10-8-0-0-26"),
        ("block-of-missing-node", "Node/gone"),
        ("overlapping-blocks", "Node/b"),
        ("range-overlaps-machines", "IPPool/machines"),
    }
    assert (
        "10.8.0.0 of default/10-8-0-0-26-0"
        in findings(snapshot, "address-of-missing-pod")[0].message
    )
    assert found(cluster(POOL, c.ip_pool("wide", "10.8.0.0/16"))) == {
        ("overlapping-pools", "IPPool/first")
    }
    assert found(cluster(faults[-1], c.reservation("192.168.1.0/24"))) == set()
