"""doctor, snapshot and import on one real API server, under the shipped role and a narrow one."""

import asyncio
import json
from pathlib import Path

import pytest

from elbowroom.kube import yamltext
from elbowroom.kube.errors import BadInput
from elbowroom.reports import sources
from elbowroom.reports.queries import QUERIES
from tests.support import traps as t
from tests.support.cluster import Cluster
from tests.support.commands import assert_could_not_run, elbowroom
from tests.support.ranges import config_map, pod_range
from tests.support.snapshots import cilium, kubeadm, thing
from tests.support.waiting import eventually

pytestmark = pytest.mark.api

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/importers/samples"
READER = "system:serviceaccount:kube-system:elbowroom-reader"
SECRET = "hunter2"
NODES_ONLY = [
    thing(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "nodes-only",
        rules=[{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}],
    ),
    thing(
        "rbac.authorization.k8s.io/v1",
        "ClusterRoleBinding",
        "nodes-only",
        roleRef={"kind": "ClusterRole", "name": "nodes-only"},
        subjects=[{"kind": "User", "name": "narrow"}],
    ),
]


def with_secrets(manifest):
    """In every place where people put one."""
    manifest = json.loads(json.dumps(manifest))
    manifest["metadata"].pop("resourceVersion", None)
    spec = manifest.get("spec") or {}
    for holder in (manifest, spec.get("template", {})):
        holder.setdefault("metadata", {}).setdefault("annotations", {})["example.test/key"] = SECRET
    for container in spec.get("template", manifest).get("spec", {}).get("containers", ()):
        container.setdefault("env", []).append({"name": "PASSWORD", "value": SECRET})
        container.setdefault("args", []).extend([f"--token={SECRET}", "--password", SECRET])
    if manifest["kind"] == "ConfigMap":
        manifest["data"] |= {"kubeconfig.conf": SECRET, "etcd_key": SECRET}
    if manifest["kind"] == "StorageClass":
        manifest["parameters"]["password"] = SECRET
        manifest["mountOptions"] = [f"password={SECRET}"]
    if manifest["kind"] == "PersistentVolume":
        spec["csi"]["volumeAttributes"] = {"key": SECRET}
        spec["mountOptions"] = [f"password={SECRET}"]
    return manifest


def troubled_cluster():
    calico = {"plugins": [{"etcd_password": SECRET, "ipam": {"type": "host-local", "k": SECRET}}]}
    flannel = {"Network": "10.1.0.0/16", "Backend": {"Type": "ipsec", "PSK": SECRET}}
    flags = [{"name": "token", "value": SECRET}, {"name": "node-cidr-mask-size", "value": "25"}]
    settings = {
        "networking": {"podSubnet": "10.1.0.0/16"},
        "controllerManager": {"extraArgs": flags},
        "apiServer": {"extraArgs": {"oidc-secret": SECRET}},
    }
    topolvm = {"capacity.topolvm.io/fast": "5000000000"}
    manifests = [
        thing("v1", "ServiceAccount", "default/default"),
        thing("v1", "ServiceAccount", "kube-system/default"),
        thing("scheduling.k8s.io/v1", "PriorityClass", "low", value=-20),
        kubeadm(json.dumps(settings)),
        config_map("kube-system", "kube-flannel-cfg", {"net-conf.json": json.dumps(flannel)}),
        config_map("kube-system", "calico-config", {"cni_network_config": json.dumps(calico)}),
        cilium(ipam="kubernetes", ipv4_native_routing_cidr="10.1.0.0/16", kvstore_opt=SECRET),
        t.kube_proxy(),
        t.manager(),
        t.autoscaler(),
        t.workload("Deployment", "elbowroom", "operator", f"--kubeconfig={SECRET}"),
        t.workload("DaemonSet", "ip-masq-agent"),
        t.workload("DaemonSet", "kindnet", env={"POD_SUBNET": "10.1.0.0/16"}),
        t.policy({"cidr": "10.1.0.0/16"}),
        pod_range("first", "10.1.0.0/16 by 24"),
        pod_range("second", "100.64.0.0/16 by 24"),
        t.edited(t.machine("a", "10.1.0.0/24"), annotations=topolvm),
        t.machine("b", "10.1.0.0/26"),
        t.pod("db", "a", claims=["data"]),
        t.placeholder(priority=-20, priorityClassName="low"),
        t.budget("spare", "spare", maxUnavailable=1),
        t.storage_class(),
        t.edited(
            t.storage_class("topolvm.io", "Immediate", **{"topolvm.io/device-class": "fast"}),
            name="fast",
        ),
        t.claim(volumeName="data"),
        t.volume("data", "gone") | {"status": None},
        t.disk_pool(),
        t.headroom(cpu="5"),
        t.group(most=300, cloud={"userData": f"#!/bin/sh\nlogin {SECRET}"}),
    ]
    return list(map(with_secrets, manifests))


async def apply(cluster, text, *flags):
    result = await cluster.kubectl("apply", "-f", "-", *flags, stdin=text)
    assert result.code == 0, result.err


async def once_allowed(cluster, who):
    async def allowed():
        return (await cluster.kubectl("auth", "can-i", "list", "nodes", f"--as={who}")).code == 0

    await eventually(allowed, f"the role of {who}")
    return cluster.plane.write_kubeconfig(cluster.folder / who.replace(":", "-"), {"as": who})


async def answers(source, commands):
    results = [await elbowroom(*each, *source, "-o", "json") for each in commands]
    assert [each.err for each in results] == [""] * len(commands)
    return [(each.code, json.loads(each.out)) for each in results]


async def dumped(kubeconfig, path, *flags):
    result = await elbowroom("snapshot", "--kubeconfig", kubeconfig, *flags)
    assert result.code == 0, result.err
    path.write_text(result.out)
    return result


@pytest.fixture(scope="module")
def when_fresh(api_server, tmp_path_factory):
    """What doctor said before the cluster was filled with trouble, which stays for all tests."""

    async def fill():
        cluster = Cluster(api_server, None, tmp_path_factory.mktemp("kubectl"))
        result = await cluster.elbowroom("doctor")
        role = (ROOT / "examples/read-only-rbac.yaml").read_text()
        await apply(cluster, f"{role}---\n{yamltext.dump_all([*NODES_ONLY, *troubled_cluster()])}")
        return result

    return asyncio.run(fill())


def test_a_fresh_cluster_is_healthy(when_fresh):
    assert (when_fresh.code, when_fresh.out, when_fresh.err) == (0, "No finding.\n", "")


async def test_a_snapshot_gives_the_live_answers_and_no_secret(when_fresh, cluster, tmp_path):
    reader = await once_allowed(cluster, READER)
    workload, dump = tmp_path / "web.json", tmp_path / "dump"
    workload.write_text(json.dumps(t.workload("Deployment", "web")))
    commands = [["doctor"], ["status"], ["plan", "-f", workload, "--replicas", "999"]]

    live = await answers(["--kubeconfig", reader], commands)
    assert "forbidden" not in json.dumps(live)
    assert live[0][0] == 1
    assert {each["id"] for each in live[0][1]["findings"]} == {
        "two-allocators",
        "allocator-needs-pod-network",
        "overlapping-blocks",
        "block-too-small",
        "flannel-network",
        "kube-proxy-cluster-cidr",
        "masquerade-range",
        "cilium-native-routing",
        "kindnet-pod-subnet",
        "network-policy-range",
        "class-binds-at-once",
        "class-invalid",
        "claim-stranded",
        "autoscaler-ignores-placeholders",
        "placeholder-blocks-scale-down",
        "placeholder-fits-no-node",
        "group-beyond-addresses",
    }
    taken = await dumped(reader, dump)
    assert taken.err == ""
    assert SECRET not in taken.out + json.dumps(live)
    assert await answers(["--from", dump], commands) == live
    for length in (len(taken.out) // 2, taken.out.rindex(",\n"), len(taken.out) - 3):
        dump.write_text(taken.out[:length])
        with pytest.raises(BadInput, match="cut off"):
            sources.from_files([dump], QUERIES)


async def test_a_role_that_reads_only_nodes_gives_unknowns(when_fresh, cluster, tmp_path):
    dump = tmp_path / "dump"
    narrow = await once_allowed(cluster, "narrow")
    commands = [["doctor"], ["status"], ["plan", "--add-nodes", "1"]]
    live = await answers(["--kubeconfig", narrow], commands)
    doctor, status, plan = (answer for _, answer in live)
    assert [each["id"] for each in doctor["findings"]] == ["overlapping-blocks", "block-too-small"]
    assert any("pods is forbidden" in line for line in doctor["unknown"])
    assert (status["nodes"], status["addresses"]["freeBlocks"], plan["fits"]) == (2, None, None)
    taken = await dumped(narrow, dump, "-o", "yaml")
    assert "recorded as unknown" in taken.err
    assert await answers(["--from", dump], commands) == live


async def test_the_server_accepts_what_import_prints(when_fresh, cluster):
    reader = await once_allowed(cluster, READER)
    await apply(cluster, (SAMPLES / "cpa.yaml").read_text())
    untrusted = await elbowroom("import", "cpa", "--kubeconfig", reader)
    assert_could_not_run(untrusted, "left out Deployment default/overprovisioning-autoscaler")
    files = [f"--from={SAMPLES / name}" for name in ("lvmd.yaml", "topolvm-classes.yaml")]
    printed = [
        await elbowroom("import", "controller-manager", "--kubeconfig", reader),
        await elbowroom("import", "cpa", "--kubeconfig", reader, "--trusted-namespace=default"),
        await elbowroom("import", "topolvm", *files),
    ]
    assert all(each.code == 0 and each.err for each in printed), printed
    text = "---\n".join(each.out for each in printed)
    kinds = {each["kind"] for each in yamltext.load_all(text)}
    assert kinds == {"PodRange", "Headroom", "ProportionalScaler", "DiskPool", "StorageClass"}
    await apply(cluster, text, "--dry-run=server")


async def test_text_and_html():
    nodes = [t.machine(f"<n{number}>\x1b", "10.1.0.0/24") for number in range(13)]
    stdin = json.dumps(nodes)
    text = await elbowroom("doctor", "--from", "-", stdin=stdin)
    assert (text.code, text.out.count("Fix: ")) == (1, 1)
    assert text.out.startswith("12 errors and 0 warnings.\n\nerror: overlapping-blocks\n")
    assert "And 2 more" in text.out
    assert "\x1b" not in text.out
    stdin = json.dumps([t.volume("<b>", "a")])
    page = await elbowroom("doctor", "--before-uninstall", "--from=-", "-o", "html", stdin=stdin)
    assert page.code == 1
    assert "PersistentVolume/&lt;b&gt;" in page.out


async def test_pasted_flags():
    command = "import", "controller-manager", "--name", "old", "--v=2", "--cluster-cidr"
    [made] = yamltext.load_all((await elbowroom(*command, "10.1.0.0/16")).out)
    assert made == pod_range("old", "10.1.0.0/16 by 24")
    assert_could_not_run(await elbowroom(*command, "10.1.0.0"), "not a CIDR")
