import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.api.nodegroup import GROUP_LABEL
from elbowroom.reports import metrics
from elbowroom.reports.status import display, notices, status_report
from tests.support.headroom import machine, pod
from tests.support.ranges import pod_range
from tests.support.snapshots import cilium, kubeadm, thing
from tests.support.walls import (
    GIB,
    disk,
    disk_pool,
    group,
    history_of,
    machines,
    refused,
    snapshot,
    status_of,
    storage_class,
    volume,
)

ROOMY, TIGHT = pod_range("r", "10.0.0.0/20 by 24"), pod_range("r", "10.0.0.0/22 by 24")
FOUR, GROUPED = machines(4), machines(4, labels={GROUP_LABEL: "g"})
NO_CPU = refused("w", "0/4 nodes are available: 4 Insufficient cpu.", cpu="64")
NO_NODES = {"apiVersion": "v1", "kind": "NodeList", "items": []}
BUSY = [pod(f"p{number}", "3600m", f"n{number}") for number in range(4)]
CPU_RISES = history_of({"cpu": range(13000, 14400, 200)})


def with_disk(*more, **spec):
    return [machine(0, labels={TOPOLOGY_LABEL: "n0"}), disk_pool("ssd", **spec), *more]


def case(sentence, wall, *manifests):
    return pytest.param(manifests, sentence, wall, id=sentence)


@pytest.mark.parametrize(
    ("manifests", "sentence", "wall"),
    [
        case("12 more nodes fit before pod addresses run out.", "addresses", ROOMY, *FOUR),
        case("1 more node fits before pod addresses run out.", "addresses", TIGHT, *machines(3)),
        case("16 more nodes fit before pod addresses run out.", "addresses", ROOMY),
        case(
            "252 more nodes fit before pod addresses run out.",
            "addresses",
            *(kubeadm("networking: {podSubnet: 10.0.0.0/16}"), *FOUR),
        ),
        case(
            "11 more nodes fit before pod addresses run out.",
            "addresses",
            *(ROOMY, *FOUR, machine(4, ready=False)),
        ),
        case("No more nodes fit: pod addresses have run out.", "addresses", TIGHT, *FOUR),
        case(
            "No more nodes like n3 fit: pod addresses have run out.",
            "addresses",
            *(TIGHT, *FOUR, pod_range("gpu", "10.9.0.0/20 by 24", labels={"gpu": "yes"})),
        ),
        case(
            "No more nodes fit: no range allocates pod addresses.",
            "addresses",
            *(pod_range("r", "10.0.0.0/20 by 24", disabled=True), *FOUR),
        ),
        case(
            "Pod addresses have run out: 1 node waits for a podCIDR; 1 pod waits for CPU.",
            "addresses",
            *(TIGHT, *FOUR, machine(4, ready=False), NO_CPU),
        ),
        case(
            "1 node waits for pod addresses that no range can allocate.",
            "addresses",
            *(pod_range("r", "10.0.0.0/20 by 24", labels={"a": "b"}), machine(4, ready=False)),
        ),
        case(
            "2 nodes wait for pod addresses, and no range is known to have any.",
            "addresses",
            *machines(2, ready=False),
        ),
        case(
            "2 pods wait (1 for CPU, 1 for another reason); 12 more nodes fit.",
            "cpu",
            *(ROOMY, *FOUR, NO_CPU, refused("x", "")),
        ),
        case("1 pod waits for CPU; 12 more nodes fit.", "cpu", ROOMY, *FOUR, NO_CPU),
        case(
            "1 pod waits for CPU, and no more nodes fit: pod addresses have run out.",
            "addresses",
            *(TIGHT, *FOUR, NO_CPU),
        ),
        case(
            "1 pod waits for a new node, and no NodeGroup can scale up:"
            " NodeGroup g is at its maximum.",
            "nodes",
            *(ROOMY, *FOUR, NO_CPU, group("g", 1, 1)),
        ),
        case(
            "12 more nodes fit before pod addresses run out; 1 pod waits for a matching node.",
            "addresses",
            *(ROOMY, *FOUR, refused("lost", "", nodeSelector={"a": "b"})),
            refused("spare", "4 Insufficient cpu", image="pause", priority=-1),
        ),
        case(
            "2 more nodes fit before NodeGroup g reaches its maximum.",
            "nodes",
            *(ROOMY, *GROUPED, group("g", 4, 6)),
        ),
        case(
            "5 more nodes fit before the NodeGroups reach their maximum.",
            "nodes",
            *(ROOMY, *GROUPED, group("g", 4, 6), group("h", 0, 3)),
        ),
        case(
            "12 more nodes fit before pod addresses run out.",
            "addresses",
            *(ROOMY, *GROUPED, group("g", 4, 14), group("h", 0, 10)),
        ),
        case(
            "3 more nodes fit before node addresses run out.",
            "addresses",
            *(ROOMY, *GROUPED, group("g", 4, 20, freeAddresses=3), group("h", 0, 20)),
        ),
        case(
            "Disk pool ssd has run out; 15 more nodes fit.",
            "disk",
            *with_disk(ROOMY, disk("n0", 100, 0)),
        ),
        case("CPU is the next wall, at 90% used; 12 more nodes fit.", "cpu", ROOMY, *FOUR, *BUSY),
        case(
            "CPU runs out in about 8 days; 12 more nodes fit.",
            "cpu",
            *(ROOMY, *FOUR, *BUSY, CPU_RISES),
        ),
        case(
            "2 more nodes fit before NodeGroup g reaches its maximum.",
            "nodes",
            *(ROOMY, *GROUPED, *BUSY, CPU_RISES, group("g", 4, 6)),
        ),
        case(
            "12 more nodes fit before pod addresses run out, in about 12 days.",
            "addresses",
            *(ROOMY, *FOUR, history_of({"addresses": range(7)})),
        ),
        case(
            "CPU is the next wall, at 22% used; how many more nodes fit is unknown.",
            "cpu",
            *(ROOMY, cilium(), *FOUR, BUSY[0]),
        ),
        case(
            "There are no nodes, and how many would fit is unknown.",
            None,
            disk_pool("ssd"),
            NO_NODES,
        ),
        case(
            "The next wall is unknown: neither what pods use nor a node limit is known.",
            None,
            *FOUR,
        ),
    ],
)
def test_the_first_sentence(manifests, sentence, wall):
    found = status_of(*manifests)
    assert (found.summary, found.next_wall) == (sentence, wall)
    first = sentence.partition(";")[0]
    assert found.reached == any(word in first for word in (" wait", "No more", "has run"))


@pytest.mark.parametrize("kind", sorted({query.resource.plural for query in status_report.QUERIES}))
def test_whatever_is_forbidden_each_null_has_a_reason(kind):
    manifests = with_disk(ROOMY, disk("n0", 100, 40), BUSY[0], group("g", 1, 2))
    seen = snapshot(*manifests, forbidden=[kind], live=True)
    found, whole = status_report.status(seen), {x.key: x for x in status_of(*manifests).walls}
    for gauge in found.walls:
        assert gauge.used in (None, whole[gauge.key].used)
        assert gauge.free in (None, whole[gauge.key].free)
        assert gauge.reason or None not in (gauge.used, gauge.free)
        assert (gauge.days_left, bool(gauge.days_left_reason)) == (None, True)
    if [(x.used, x.free) for x in found.walls] != [(x.used, x.free) for x in whole.values()]:
        assert any(f"{kind} is forbidden" in each.text for each in notices.of(found, seen))


def test_an_added_range_adds_days_and_leaves_the_rate():
    past = history_of({"addresses": [(x, (16 if x < 4 else 272) - x) for x in range(7)]})
    before = status_of(ROOMY, *FOUR, past).walls[0]
    after = status_of(ROOMY, pod_range("s", "10.9.0.0/16 by 24"), *FOUR, past).walls[0]
    assert [(x.growth_per_day, x.days_left) for x in (before, after)] == [(1, 12), (1, 268)]


def test_a_reserve_is_neither_used_nor_free():
    [pool] = status_of(*with_disk(disk("n0", 100, 40), reserve="10Gi")).disks
    assert (pool.size, pool.used, pool.free) == (100 * GIB, 60 * GIB, 30 * GIB)


def test_a_thin_pool_shows_what_is_written_and_a_degraded_node_is_named():
    thin = {"name": "t", "size": 100 * GIB, "virtualSize": 200 * GIB, "dataUsed": 88 * GIB}
    fault = {"type": "Degraded", "status": "True", "message": "a mirror is not whole"}
    report = disk("n0", 110, 10, [fault], thinPools=[thin])
    seen = snapshot(*with_disk(ROOMY, report, thin={"pool": "t", "overcommit": 5}))
    found = status_report.status(seen)
    assert [(x.title, x.used, x.free) for x in display.of(found).pools] == [
        ("Disk ssd", "200Gi", "300Gi"),
        ("Disk ssd, written", "88Gi", "12Gi"),
    ]
    assert found.summary.startswith("The physical space of thin pool ssd is the next wall, at 88%")
    assert notices.of(found, seen)[0].text.startswith("disk pool ssd is degraded on n0: a mirror")


def test_other_drivers_disks():
    capacity = thing(
        *("storage.k8s.io/v1", "CSIStorageCapacity", "x/c"),
        storageClassName="zfs",
        nodeTopology={},
        capacity="7Gi",
    )
    manifests = [
        *machines(2, annotations={"capacity.topolvm.io/00default": str(5 * GIB)}),
        *(storage_class("lvm", "topolvm.io"), storage_class("zfs", "zfs.example.test"), capacity),
        storage_class("nfs", "nfs.example.test"),
    ]

    def figures(*more):
        return [(x.name, x.used, x.free, x.reason) for x in status_of(*manifests, *more).disks]

    why = "the file has no PersistentVolumes"
    assert figures() == [("lvm", None, 10 * GIB, why), ("zfs", None, 7 * GIB, why)]
    assert figures(volume("v", "lvm", "3Gi"))[0] == ("lvm", 3 * GIB, 10 * GIB, None)


def test_each_waiting_pod_stands_with_its_cause_and_all_are_counted():
    typo = refused("typo", "", nodeSelector={"role": "wbe"})
    seen = snapshot(ROOMY, *machines(2, labels={"role": "web"}), NO_CPU, typo, live=True)
    found = status_report.status(seen)
    assert found.summary.startswith("2 pods wait (1 for ")
    lines = {x.text.split()[1]: x.text for x in notices.of(found, seen)}
    assert "64 CPU" in lines["default/w"]
    assert "role=wbe" in lines["default/typo"]
    [family] = (x for x in metrics.families(found, seen.time) if x.name.endswith("pods_waiting"))
    assert {x.labels["wall"]: x.value for x in family.samples if x.value} == {
        "cpu": 1,
        "placement": 1,
    }
