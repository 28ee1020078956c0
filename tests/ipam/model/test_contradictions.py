"""Evidence against our reading of the network makes every report say unknown."""

import json

import pytest

from elbowroom.ipam.model import address_capacity
from elbowroom.kube.objects.cluster import SERVICE_ACCOUNTS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.reports import queries, sources
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.plan.adding import add_nodes
from elbowroom.reports.status import status_report
from tests.support import traps as t
from tests.support.ranges import cluster_cidr, control_plane_pod, manifest, pod_range
from tests.support.snapshots import kubeadm, snapshot_of, thing

A, BARE, SMALL = t.machine("a", "10.1.0.0/24"), t.machine("a"), t.machine("a", "10.1.0.0/29")
OURS, ELSEWHERE = pod_range("r", "10.1.0.0/16 by 24"), t.machine("a", "10.9.0.0/24")
LATER = "2021-01-01T00:00:00Z"


def running(key, ip, **spec):
    status = {"phase": "Running", "podIP": ip}
    return thing("v1", "Pod", key, spec={"nodeName": "a"} | spec, status=status)


def dns(ip, name="dns", **spec):
    return running(f"kube-system/{name}", ip, **spec)


CROWD = [running(f"shop/p{number}", "192.168.0.1") for number in range(9)]


@pytest.mark.parametrize(
    ("manifests", "words"),
    [
        ([t.manager(), A, dns("10.1.7.2")], "IP 10.1.7.2, outside the podCIDR 10.1.0.0/24"),
        ([OURS, A, dns("192.168.0.9")], "seems to ignore podCIDRs"),
        ([t.manager(), BARE, dns("10.1.0.2")], "runs on node a, which has no podCIDR"),
        ([t.manager(), BARE, CROWD[0]], "pod shop/p0 runs on node a"),
        ([t.manager(), SMALL, *CROWD], "runs 9 pods"),
        ([t.manager(), ELSEWHERE], "10.9.0.0/24 of node a lies outside"),
        (
            [
                cluster_cidr("c", 8, ipv4="10.1.0.0/16"),
                control_plane_pod("node-ipam-controller"),
                ELSEWHERE,
            ],
            "outside every range of node-ipam-controller",
        ),
        ([kubeadm("networking: {podSubnet: 10.1.0.0/16}"), SMALL], "of /29, but ConfigMap"),
        ([t.aged(t.manager()), t.edited(SMALL, creationTimestamp=LATER)], "would give /24"),
        ([t.manager(), t.edited(t.manager("10.0.0.0/8"), name="b"), A], "differ in --cluster-cidr"),
        (
            [
                t.manager(),
                A,
                t.cloud_controller("--allocate-node-cidrs", "--cidr-allocator-type=CloudAllocator"),
            ],
            "the cloud chooses",
        ),
        ([t.manager(), A, thing("apps/v1", "DaemonSet", "kube-system/azure-cns")], "Azure CNI"),
    ],
)
def test_every_report_says_unknown_and_why(manifests, words):
    snapshot = snapshot_of(queries.QUERIES, *manifests)
    status, plan = status_report.status(snapshot), add_nodes(snapshot, 1, None)
    assert (status.more_nodes.count, status.addresses.free_blocks, plan.fits) == (None, None, None)
    assert status.addresses.blocked_nodes is None
    for text in (status.addresses.reason, plan.reason, str(diagnosis.diagnose(snapshot).unknown)):
        assert words in text


@pytest.mark.parametrize(
    ("manifests", "live"),
    [
        ([t.manager(), A, dns("10.1.0.2")], True),
        ([t.manager(), A, dns("192.168.0.1", hostNetwork=True)], True),
        ([t.manager(), A, dns("10.1.0.2"), dns("10.1.0.3", "b"), dns("10.88.0.2", "early")], True),
        ([OURS, ELSEWHERE], True),
        ([t.edited(t.manager(), creationTimestamp=LATER), t.aged(SMALL)], True),
        # A tenant's pods.
        ([t.manager(), SMALL, *CROWD], True),
        ([t.manager(), BARE, *CROWD], True),
        ([t.manager(), SMALL, dns("10.1.0.2"), *CROWD], False),
    ],
)
def test_what_is_no_evidence(manifests, live):
    snapshot = snapshot_of(queries.QUERIES, *manifests, live=live)
    assert address_capacity.capacity_of(snapshot).unknown is None


async def test_a_real_api_server_selects_the_pods_on_the_pod_network(cluster):
    await cluster.create(SERVICE_ACCOUNTS, manifest(SERVICE_ACCOUNTS, "default", "kube-system"))
    await cluster.create(NODES, A)
    for name, spec in (("agent", {"hostNetwork": True}), ("dns", {})):
        body = dns("192.168.0.9", name, containers=[{"name": "c", "image": "x"}], **spec)
        await cluster.create(PODS, body)
        status = json.dumps({"status": body["status"]})
        patch = f"patch pod {name} -n kube-system --subresource=status --type=merge -p"
        assert (await cluster.kubectl(*patch.split(), status)).code == 0
    snapshot = await sources.from_cluster(cluster.client, address_capacity.QUERIES)
    assert "pod kube-system/dns has the IP" in address_capacity.capacity_of(snapshot).unknown
