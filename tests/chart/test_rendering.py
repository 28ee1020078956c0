"""What needs Helm, and no cluster."""

import re
from importlib import import_module

import pytest

import elbowroom
from elbowroom.api.crds import all_crds
from elbowroom.cli.commands import app
from elbowroom.kube import yamltext
from elbowroom.reports.doctor import diagnosis
from tests.support import chart, ranges, traps
from tests.support.chart import PARTS, ROOT, enabling, pod_of, render
from tests.support.snapshots import snapshot_of

pytestmark = pytest.mark.api

OPTIONS = ("disks.webhook", "disks.moves", "nodes.clusterAutoscaler", "monitoring.serviceMonitor")
EVERYTHING = enabling(*PARTS, *OPTIONS, "monitoring.alerts")
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
STALE = "run charts/refresh"
EXAMPLES = {
    "addresses": "operator-rbac.yaml",
    "disks": "disk-rbac.yaml",
    "headroom": "headroom-rbac.yaml",
    "nodes": "node-group-rbac.yaml",
}


def rights(objects):
    """Each single thing that a service account may do."""
    roles = {
        (each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each["rules"]
        for each in objects
        if each["kind"].endswith("Role")
    }
    found = set()
    for binding in (each for each in objects if each["kind"].endswith("RoleBinding")):
        where, role = binding["metadata"].get("namespace"), binding["roleRef"]
        found |= {
            (subject["name"], where, group, resource, name, verb)
            for subject in binding["subjects"]
            for rule in roles[role["kind"], where, role["name"]]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [None])
            for verb in rule["verbs"]
        }
    return found


async def rendered(*settings, **options):
    result = await chart.template(*settings, **options)
    assert result.code == 0, result.err
    return yamltext.load_all(result.out)


async def test_by_default_there_are_only_the_current_crds_and_they_are_kept():
    objects = await rendered()
    assert [x["spec"] for x in objects] == [x["spec"] for x in all_crds()], STALE
    assert {x["metadata"]["annotations"]["helm.sh/resource-policy"] for x in objects} == {"keep"}
    options = {x["metadata"]["annotations"]["argocd.argoproj.io/sync-options"] for x in objects}
    assert options == {"Prune=false,Delete=false"}


async def test_it_lints_renders_the_same_twice_and_has_the_products_version():
    linted = await chart.helm("lint", "--strict", chart.CHART, *chart.setting(EVERYTHING))
    assert linted.code == 0, linted.out
    first, second = await chart.template(*EVERYTHING), await chart.template(*EVERYTHING)
    assert first.code == 0
    assert first == second
    [about] = yamltext.load_all((chart.CHART / "Chart.yaml").read_text())
    assert about["version"] == about["appVersion"] == elbowroom.__version__


@pytest.mark.parametrize("part", PARTS)
async def test_a_part_gets_the_rights_of_its_example_and_no_more(part):
    def example(name):
        return rights(yamltext.load_all((ROOT / "examples" / name).read_text()))

    shared = {x for x in example(EXAMPLES["addresses"]) if x[1] and x[3] != "pods"}
    settings = ("crds.install=false", "disks.extender.enabled=false", *enabling(part))
    granted = rights(await rendered(*settings, namespace="kube-system"))
    assert granted == example(EXAMPLES[part]) | shared


async def test_only_enabling_moves_gives_their_rights_and_the_agents_listener():
    off, on = enabling("disks"), enabling("disks", "disks.moves")
    granted = [rights(await rendered(*each, namespace="kube-system")) for each in (off, on)]
    example = yamltext.load_all((ROOT / "examples/disk-move-rbac.yaml").read_text())
    assert granted[1] - granted[0] == rights(example)
    assert "move" not in str(pod_of((await render(*off))["DaemonSet/elbowroom-agent"]))
    objects = await render(*on, values={"disks": {"moves": {"maxBytesPerSecond": 10**8}}})
    assert "--move-address=$(POD_IP)" in str(objects["DaemonSet/elbowroom-agent"])
    assert "--move-bytes-per-second=100000000" in str(objects["Deployment/elbowroom"])


async def test_cluster_api_is_reached_only_when_asked():
    def example(name):
        return rights(yamltext.load_all((ROOT / "examples" / name).read_text()))

    off, on = enabling("nodes"), enabling("nodes", "nodes.clusterAPI")
    granted = [rights(await rendered(*each, namespace="kube-system")) for each in (off, on)]
    assert not [each for each in granted[0] if each[2].endswith("cluster.x-k8s.io")]
    here, there = example("cluster-api-rbac.yaml"), example("cluster-api-management-rbac.yaml")
    assert granted[1] - granted[0] == here
    assert {each[2:] for each in there} == {each[2:] for each in here}


async def test_only_node_groups_reach_secrets_that_are_not_ours():
    granted = rights(await rendered(*EVERYTHING, "nodes.enabled=false"))
    assert {x[4] for x in granted if x[3] == "secrets"} == {"elbowroom-authority"}


async def test_the_policy_covers_all_that_an_agent_may_write():
    granted = rights(await rendered(*EVERYTHING))
    written = {
        (group, resource.partition("/")[0])
        for user, _, group, resource, _, verb in granted
        if user == "elbowroom-agent" and verb not in ("get", "list", "watch")
    }
    assert written == {("elbowroom.dev", "nodestorages"), ("elbowroom.dev", "diskvolumes")}


async def test_trusted_namespaces_reach_the_operator():
    objects = await render(*EVERYTHING, values={"trustedNamespaces": ["cni", "scaling"]})
    [container] = pod_of(objects["Deployment/elbowroom"])["containers"]
    assert {"--trusted-namespace=cni", "--trusted-namespace=scaling"} <= set(container["args"])


async def test_the_alerts_are_those_of_the_monitoring_folder():
    rule = (await render(*EVERYTHING))["PrometheusRule/elbowroom"]
    assert [rule["spec"]] == yamltext.load_all((ROOT / "monitoring/alerts.yaml").read_text()), STALE


@pytest.mark.parametrize("source", ["operator", "certManager", "secret"])
async def test_each_pod_has_flags_that_its_command_takes_and_the_files_that_they_name(source):
    values = {
        "addresses": {"serviceCIDRs": ["10.96.0.0/12", "fd00::/108"]},
        "disks": {"extender": {"clientCA": PEM, "clients": ["a: b", "c"]}},
        "trustedNamespaces": ["cni", "123"],
        "certificates": {"source": source, "secretName": "mine", "caBundle": PEM},
    }
    objects = await render(*EVERYTHING, values=values)
    for name in ("Deployment/elbowroom", "DaemonSet/elbowroom-agent"):
        pod = pod_of(objects[name])
        [container] = pod["containers"]
        app.parse_args(container["args"], exit_on_error=False)
        mounts = {each["mountPath"]: each["name"] for each in container["volumeMounts"]}
        assert set(mounts.values()) == {each["name"] for each in pod["volumes"]}
        for path in re.findall(r"=(/\S+)", " ".join(container["args"])):
            assert path.removesuffix("/ca.crt") in mounts
        assert container["livenessProbe"] and container["resources"]["limits"]
        assert pod["priorityClassName"].endswith("-critical")
    [hook] = objects["MutatingWebhookConfiguration/elbowroom"]["webhooks"]
    assert ("caBundle" in hook["clientConfig"]) == (source == "secret")
    assert ("Certificate/elbowroom-tls" in objects) == (source == "certManager")
    assert ("ClusterRole/elbowroom-webhook" in objects) == (source == "operator")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("adresses.enabled=true", "adresses"),
        ("disks.enabled=yes", "enabled"),
        ("apiServer.host=https://10.0.0.1:6443", "host"),
        ("apiServer.host=10.0.0.1:6443", "host"),
        ("operator.maxUnavailable=0", "maxUnavailable"),
        ("agent.kubeletDir=var/lib/kubelet", "kubeletDir"),
        ("operator.ports.webhook=9251", "must all differ"),
        ("certificates.source=secret", "needs certificates."),
    ],
)
async def test_a_bad_value_is_named(settings, cause):
    result = await chart.template(*EVERYTHING, settings)
    assert result.code != 0
    assert cause in result.err


@pytest.mark.parametrize(
    ("lvm", "flags"),
    [
        ({"hostConfigDir": "", "globalFilter": ["r|(a,b)$|"]}, ["--lvm-filter=r|(a,b)$$|"]),
        # As with --reuse-values from 0.1.0.
        (None, ["--host-lvm-dir=/host/etc/lvm"]),
    ],
)
async def test_the_agent_gets_the_hosts_lvm_configuration_and_a_filter(lvm, flags):
    objects = await render(*enabling("disks"), values={"agent": {"lvm": lvm}})
    [container] = pod_of(objects["DaemonSet/elbowroom-agent"])["containers"]
    assert [each for each in container["args"] if "lvm" in each] == flags


@pytest.mark.parametrize(("value", "mounted"), [(None, ["/sys/fs/cgroup"]), ("", [])])
async def test_the_agent_gets_the_hosts_cgroups(value, mounted):
    objects = await render(*enabling("disks"), values={"agent": {"cgroupDir": value}})
    pod = pod_of(objects["DaemonSet/elbowroom-agent"])
    [container], hosts = pod["containers"], {x["name"]: x["hostPath"] for x in pod["volumes"]}
    mounts = (x for x in container["volumeMounts"] if not x.get("readOnly"))
    used = (x for x in mounts if f"--cgroup-dir={x['mountPath']}" in container["args"])
    assert [hosts[each["name"]]["path"] for each in used] == mounted


async def test_values_stay_text():
    text = 'a: "b" #c\n{{ d }}'
    operator = {"extraArgs": [text], "podAnnotations": {"note": text}, "podLabels": {"team": "1"}}
    values = {"operator": operator, "image": {"tag": "1.10"}, "apiServer": {"host": "fd00::1"}}
    objects = await render(*enabling("addresses"), namespace="true", values=values)
    deployment = objects["Deployment/elbowroom"]
    [container], names = (
        pod_of(deployment)["containers"],
        deployment["spec"]["template"]["metadata"],
    )
    assert container["args"][-1] == names["annotations"]["note"] == text
    assert (names["labels"]["team"], deployment["metadata"]["namespace"]) == ("1", "true")
    assert container["image"].endswith(":1.10")
    assert {"name": "KUBERNETES_SERVICE_HOST", "value": "fd00::1"} in container["env"]


@pytest.mark.parametrize(
    ("namespace", "host", "warns"),
    [("elbowroom", "", True), ("elbowroom", "api.test", False), ("kube-system", "", False)],
)
async def test_doctor_knows_when_the_charts_operator_could_not_start(namespace, host, warns):
    objects = await render(*enabling("addresses"), f"apiServer.host={host}", namespace=namespace)
    around = [ranges.pod_range("pods", "10.1.0.0/16"), traps.kube_proxy("NodeCIDR")]
    snapshot = snapshot_of(diagnosis.QUERIES, objects["Deployment/elbowroom"], *around)
    found = {each.id for each in diagnosis.diagnose(snapshot).findings}
    assert ("allocator-needs-pod-network" in found) == warns


def test_the_manual_has_a_way_out_of_every_finalizer():
    manual = (ROOT / "docs/how-to/uninstall.md").read_text()
    names = [
        getattr(import_module(".".join(file.relative_to(ROOT / "src").with_suffix("").parts)), name)
        for file in (ROOT / "src").rglob("*.py")
        for name in re.findall(r"^(\w*FINALIZER) = ", file.read_text(), re.MULTILINE)
    ]
    assert len(names) >= 4
    assert [name for name in names if f"`{name}`" not in manual] == []
