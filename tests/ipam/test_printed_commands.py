"""Runs the printed commands against the Tigera operator's CRD and Cilium's chart."""

import json
import shlex

import pytest

from elbowroom.ipam.model.calico import kinds
from elbowroom.kube import documents
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.reports.plan import adding
from tests.support import chart, peers
from tests.support import cni_pools as c
from tests.support.snapshots import thing

pytestmark = pytest.mark.e2e


def commands(report, program):
    lines = (shlex.split(line, comments=True) for line in report.fix.splitlines())
    return [words[1:] for words in lines if words[:1] == [program]]


@pytest.mark.peer("calico-source")
@pytest.mark.parametrize(
    ("modes", "encapsulation"),
    [
        ({"vxlanMode": "CrossSubnet"}, "VXLANCrossSubnet"),
        ({"ipipMode": "Always"}, "IPIP"),
        ({}, "None"),
    ],
)
async def test_the_installation_accepts_the_patch_and_keeps_each_field(
    cluster, modes, encapsulation
):
    crds = documents.parse(
        (peers.folder("calico-source") / "manifests/operator-crds.yaml").read_bytes()
    )
    [crd] = (x for x in crds if x["metadata"]["name"] == "installations.operator.tigera.io")
    await cluster.plane.install(cluster.client, [crd])
    network = {"ipPools": [{"name": "first", "cidr": "10.8.0.0/26"}]}
    installation = thing(
        "operator.tigera.io/v1", "Installation", "default", spec={"calicoNetwork": network}
    )
    await cluster.create(kinds.INSTALLATIONS.resource, installation)
    owned = {"labels": {"app.kubernetes.io/managed-by": "tigera-operator"}}
    settings = {"allowedUses": ["Workload"], "assignmentMode": "Automatic", "natOutgoing": True}
    pool = c.ip_pool("first", "10.8.0.0/26", metadata=owned, disableBGPExport=True, **settings)
    pool["spec"] |= modes
    snapshot = c.read(installation, pool, c.node("a"), c.block("10.8.0.0/26", "a", 64))
    report = adding.add_nodes(snapshot, 1, None)
    [patch] = commands(report, "kubectl")
    result = await cluster.kubectl(*patch, "-o=json")
    assert (result.code, result.err) == (0, "")
    _, entry = json.loads(result.out)["spec"]["calicoNetwork"]["ipPools"]
    assert entry == report.changes[0].body["value"]
    assert entry["encapsulation"] == encapsulation


@pytest.mark.peer("cilium-source")
async def test_the_helm_command_makes_the_change_that_cilium_operator_is_tested_with(cluster):
    source = peers.folder("cilium-source")
    folder, kubeconfig = source / "install/kubernetes/cilium", cluster.plane.kubeconfig
    settings = chart.setting(
        [
            "ipam.operator.clusterPoolIPv4PodCIDRList={10.8.0.0/24,10.9.0.0/24}",
            "ipam.operator.clusterPoolIPv6PodCIDRList={fd00:8::/119}",
            *("ipv6.enabled=true", "hubble.enabled=false"),
        ]
    )
    install = "install", "cni", folder, "-n=kube-system", *settings
    assert (await chart.helm(*install, kubeconfig=kubeconfig)).code == 0
    before = await cluster.client.get(CONFIG_MAPS, "cilium-config", "kube-system")
    saved = await cluster.kubectl("get", "cm/cilium-config", "-n=kube-system", "-o=json")
    held = c.cilium_node("a", "10.8.0.0/24", "fd00:8::/120")
    report = adding.add_nodes(c.read(json.loads(saved.out), c.node("a"), held), 3, None)
    given = {"cilium/cilium": folder, "CURRENT_VERSION": (source / "VERSION").read_text().strip()}
    [upgrade], [restart] = commands(report, "helm"), commands(report, "kubectl")
    result = await chart.helm(*(given.get(x, x) for x in upgrade), kubeconfig=kubeconfig)
    assert result.code == 0, result.err
    after = await cluster.client.get(CONFIG_MAPS, "cilium-config", "kube-system")
    changed = {key: text for key, text in after.data.items() if before.data.get(key) != text}
    assert changed == report.changes[0].body["data"] and len(changed) == 2
    assert (await cluster.kubectl(*restart)).code == 0
