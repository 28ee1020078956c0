import json
from pathlib import Path

import pytest

from elbowroom.importers import controller_manager, cpa, cpa_objects, label_text, topolvm
from elbowroom.kube import yamltext
from elbowroom.kube.errors import BadInput
from tests.support import traps as t
from tests.support.ranges import config_map
from tests.support.snapshots import kubeadm

SAMPLES = Path(__file__).parent / "samples"
KUBEADM = """\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking: {podSubnet: 10.1.0.0/16}
"""


@pytest.fixture
def files(tmp_path):
    def write(*contents):
        paths = [tmp_path / str(number) for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return paths

    return write


def specs(imported):
    return {x["metadata"]["name"]: x.get("spec", x) for x in imported.manifests}


def pod_range(paths):
    return controller_manager.pod_range(controller_manager.from_files(paths), "r")


@pytest.mark.parametrize(
    "contents",
    [
        ["kube-controller-manager --cluster-cidr 10.1.2.3/16 --node-cidr-mask-size=0"],
        ['[Unit]\n#--node-cidr-mask-size=20\nRun=k \\\n  --cluster-cidr="10.1.0.0/16" \\\n'],
        ['ARGS="--cluster-cidr=10.1.0.0/16"'],
        ['["--v=2", "--cluster-cidr=10.1.0.0/16", "--leader-elect"]'],
        [t.manager()],
        [KUBEADM],
        [kubeadm("networking: {podSubnet: 10.1.0.0/16}")],
        [kubeadm("networking: {podSubnet: 10.9.0.0/16}"), t.manager()],
    ],
)
def test_every_form_of_the_flags_gives_the_same_range(files, contents):
    expected = {"ipv4": {"cidr": "10.1.0.0/16", "nodeMaskSize": 24}}
    assert specs(pod_range(files(*contents))) == {"r": expected}


def test_two_families(files):
    found = pod_range(files("--cluster-cidr=fd00::/48,10.1.0.0/16 --node-cidr-mask-size-ipv4=26"))
    assert specs(found)["r"] == {
        "ipv4": {"cidr": "10.1.0.0/16", "nodeMaskSize": 26},
        "ipv6": {"cidr": "fd00::/48", "nodeMaskSize": 64},
    }
    assert "IPv6 first" in found.notes[0]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (["--cluster-cidr=10.1.0.0/33"], "is not a CIDR"),
        (["--cluster-cidr=10.1.0.0/16 --node-cidr-mask-size=8"], "does not fit"),
        (["--cluster-cidr=10.1.0.0/16 --node-cidr-mask-size=32"], "give an invalid PodRange"),
        (["--cluster-cidr=10.1.0.0/16,fd00::/48 --node-cidr-mask-size=24"], "two families"),
        (["--cluster-cidr=10.1.0.0/16,10.2.0.0/16"], "each family"),
        ([t.manager(), t.manager("10.2.0.0/16")], "differ"),
        ([t.machine("a")], "found neither"),
        ([json.dumps(t.manager())[:-9]], "cut off"),
    ],
)
def test_flags_that_give_no_range(files, contents, cause):
    with pytest.raises(BadInput, match=cause):
        pod_range(files(*contents))


def test_placeholders_become_a_headroom_and_other_targets_a_scaler():
    found = cpa.convert(cpa_objects.from_files([SAMPLES / "cpa.yaml"]), cpa.CpaImportOptions())
    size = {"linear": {"coresPerReplica": 8, "min": 2}}
    nodes = {
        "matchLabels": {"pool": "web"},
        "matchExpressions": [
            {"key": "zone", "operator": "In", "values": ["a", "b"]},
            {"key": "spot", "operator": "DoesNotExist"},
        ],
    }
    assert [each["kind"] for each in found.manifests] == ["Headroom", "ProportionalScaler"]
    assert specs(found) == {
        "spare": {
            "placeholder": {
                "requests": {"cpu": "500m", "memory": "2Gi"},
                "image": "example.test/pause:3",
            },
            "size": size,
            "nodeSelector": nodes,
            "tolerations": [{"key": "web", "operator": "Exists"}],
        },
        "dns": {
            "target": {"kind": "Deployment", "name": "dns"},
            "size": size,
            "nodeSelector": nodes,
        },
    }
    for words in ("linear.colour is left out", "joins --nodelabels", "dns was not seen"):
        assert any(words in note for note in found.notes)


def test_without_its_config_map_default_params_apply(files):
    _, autoscaler, _ = yamltext.load_all((SAMPLES / "cpa.yaml").read_text())
    found = cpa.convert(cpa_objects.from_files(files(autoscaler)), cpa.CpaImportOptions())
    assert specs(found)["dns"]["size"] == {"linear": {"nodesPerReplica": 3}}
    assert "--default-params" in found.notes[0]


def rule(files, data, **choices):
    found = cpa_objects.from_files(files(config_map("kube-system", "rule", data)))
    return cpa.convert(found, cpa.CpaImportOptions(**choices))


def test_a_config_map_alone_needs_a_choice(files):
    ladder = {"nodesToReplicas": [[0, 0], [5, 2]], "includeUnschedulableNodes": True}
    data = {"ladder": json.dumps(ladder)}
    [scaler] = rule(files, data, target="replicaset/web").manifests
    assert scaler["metadata"] == {"name": "web", "namespace": "kube-system"}
    assert scaler["spec"]["size"] == {"ladder": ladder}
    [headroom] = rule(files, data, requests={"cpu": "2"}).manifests
    assert headroom["spec"] == {
        "placeholder": {"requests": {"cpu": "2"}},
        "size": {"ladder": ladder},
    }
    with pytest.raises(BadInput, match="--target"):
        rule(files, data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"linear": "{}", "ladder": "{}"}, "exactly one key"),
        ({"linear": '{"min": 1'}, "not a JSON object"),
        ({"linear": '{"min": 1}'}, "above 0"),
        ({"linear": '{"nodesPerReplica": "1"}'}, "linear.nodesPerReplica"),
        ({"ladder": '{"nodesToReplicas": [[1, -1]]}'}, "threshold"),
        ({"ladder": '{"nodesToReplicas": [1, 2]}'}, "ladder.nodesToReplicas"),
        ({"ladder": '{"nodesToReplicas": [[1, 2.5]]}'}, "ladder.nodesToReplicas"),
        ({"linear": "null"}, "above 0"),
        ({"other": "{}"}, "found no"),
    ],
)
def test_a_rule_that_the_autoscaler_would_refuse(files, data, cause):
    with pytest.raises(BadInput, match=cause):
        rule(files, data, target="deployment/web")


def test_label_selectors():
    found = label_text.parse(" a==1, b != 2,c notin (x,y),d,a=3")
    expected = ["a in (1)", "b notin (2)", "c notin (x,y)", "d", "a in (3)"]
    assert list(map(str, found.requirements)) == expected
    for text in ("a in x", "!a=b", "a,,b", "cores>3"):
        with pytest.raises(BadInput):
            label_text.parse(text)


def test_device_classes_and_storage_classes():
    found = topolvm.convert(
        topolvm.from_files([SAMPLES / "lvmd.yaml", SAMPLES / "topolvm-classes.yaml"])
    )
    made = specs(found)
    groups = {x: made[x].pop("volumeGroups") for x in made if "volumeGroups" in made[x]}
    assert [x["name"] for [x] in groups.values()] == [
        f"vg-{x}" for x in ("ssd", "wide", "mirror", "ssd", "ssd")
    ]
    assert {name: made.pop(name) for name in groups} == {
        "ssd": {"reserve": "10Gi"},
        "wide-1": {"stripes": {"count": 4, "size": "128Ki"}},
        "mirrored": {"reserve": "2Gi", "raid1": {"copies": 3}},
        "thin": {"thin": {"pool": "pool0", "overcommit": 2.5}},
        "ssd-safe": {"reserve": "10Gi", "raid1": {}},
    }
    open_root = {"elbowroom.dev/root-mode": "2777"}
    assert made.pop("safe")["parameters"] == open_root | {"elbowroom.dev/pool": "ssd-safe"}
    theirs = yamltext.load_all((SAMPLES / "topolvm-classes.yaml").read_text())[0]
    node = {"key": "topology.lvm.elbowroom.dev/node", "values": ["n1"]}
    changed = {
        "provisioner": t.DRIVER,
        "parameters": open_root | {"elbowroom.dev/pool": "ssd", "csi.storage.k8s.io/fstype": "xfs"},
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [{"matchLabelExpressions": [node]}],
    }
    assert made == {"local": theirs | changed}
    for words in ("topolvm.io/colour is left out", "was Immediate", "left out: --nosync"):
        assert any(words in note for note in found.notes)


def lvmd(**device):
    device = {key.replace("_", "-"): value for key, value in device.items()}
    return {"device-classes": [{"name": "ssd", "volume-group": "vg"} | device]}


def test_each_config_map_serves_the_nodes_of_its_daemon_set(files):
    maps = [config_map("x", x, {"lvmd.yaml": json.dumps(lvmd(volume_group=x))}) for x in "ab"]
    volumes = [{"name": "config", "configMap": {"name": "b"}}]
    daemon = t.workload("DaemonSet", "lvmd", nodeSelector={"disk": "b"}, volumes=volumes)
    assert specs(topolvm.convert(topolvm.from_files(files(*maps, daemon))))["ssd"][
        "volumeGroups"
    ] == [{"name": "b", "nodeSelector": {"matchLabels": {"disk": "b"}}}, {"name": "a"}]
    assert "a nodeSelector" in topolvm.convert(topolvm.from_files(files(*maps))).notes[0]
    daemon = t.workload("DaemonSet", "lvmd", affinity={"nodeAffinity": {}}, volumes=volumes)
    notes = topolvm.convert(topolvm.from_files(files(*maps, daemon))).notes
    assert "node affinity is left out" in notes[0]


def test_redundancy_is_never_dropped_in_silence(files):
    for options in (["--type=raid5"], ["-m", "1", "-i", "2"]):
        found = topolvm.convert(topolvm.from_files(files(lvmd(lvcreate_options=options))))
        assert "NO REDUNDANCY" in found.notes[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lvmd(type="thin"), "device class ssd: thin-pool"),
        (lvmd(spare_gb="ten"), r"device-classes\[0\].spare-gb"),
        (lvmd(volume_group="a b"), "LVM allows"),
        (lvmd(lvcreate_options=["-m", "x"]), "lvcreate-options"),
        (lvmd(stripe=100), "stripes.count"),
        (t.storage_class("topolvm.io"), "found no device class"),
    ],
)
def test_a_bad_lvmd_configuration(files, content, cause):
    with pytest.raises(BadInput, match=cause):
        topolvm.convert(topolvm.from_files(files(content)))
