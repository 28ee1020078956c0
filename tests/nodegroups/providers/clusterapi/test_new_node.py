import pytest

from elbowroom.kube import meta
from elbowroom.kube.taints import Taint
from elbowroom.nodegroups.model.template_node import template_of
from elbowroom.nodegroups.providers.base import GroupPlan
from elbowroom.nodegroups.providers.clusterapi import new_node, objects
from elbowroom.nodegroups.providers.clusterapi.state import DeploymentState
from tests.nodegroups.providers.clusterapi.bench import Bench

ZONE = "topology.kubernetes.io/zone"
STATUS = {"capacity": {"cpu": 4, "memory": "16Gi"}, "nodeInfo": {"architecture": "arm64"}}
TEMPLATE = meta.convert({"status": STATUS}, objects.InfrastructureTemplate)


def describe(bench, template=None, **annotations):
    notes = {objects.CAPACITY_PREFIX + k.replace("_", "-"): v for k, v in annotations.items()}
    bench.deployment.metadata.annotations, plan = notes, GroupPlan([])
    state = DeploymentState(None, bench.deployment, bench.sets, list(bench.machines.values()))
    nodes = {f"m{name[1:]}": node for name, node in bench.nodes.items()}
    new_node.describe(bench.group, plan, state, nodes, template)
    bench.group.status.new_node = plan.new_node
    return template_of(bench.group).node, {each.reason: str(each) for each in plan.warnings}


def test_the_annotations_go_before_the_templates_capacity():
    notes = {"cpu": " 8 ", "gpu_type": "nvidia.com/gpu", "gpu_count": "2", "maxPods": "50"}
    node, warnings = describe(Bench(0), TEMPLATE, ephemeral_disk="100Gi", **notes)
    assert node.status.allocatable == {
        "cpu": "8",
        "memory": "15792Mi",
        "ephemeral-storage": "87040Mi",
        "nvidia.com/gpu": "2",
        "pods": "50",
    }
    assert (node.metadata.labels["kubernetes.io/arch"], warnings) == ("arm64", {})


def test_a_new_node_has_the_declared_labels_and_taints():
    taints = [{"key": "db", "value": "ours", "effect": "NoSchedule"}]
    bench = Bench(0, nodeTemplate={"labels": {"role": "db"}, "taints": taints})
    copied = {"node-role.kubernetes.io/db": "", "a.node.cluster.x-k8s.io/b": "c"}
    bench.deployment.spec.template.metadata.labels = copied | {"team": "x"}
    notes = {"labels": "role=web, rack=a,", "taints": "db=theirs:NoSchedule,spot:NoExecute"}
    node, _ = describe(bench, TEMPLATE, **notes)
    assert node.metadata.labels.items() >= (copied | {"role": "db", "rack": "a"}).items()
    assert "team" not in node.metadata.labels
    assert node.spec.taints == (Taint("db", "NoSchedule", "ours"), Taint("spot", "NoExecute"))


def test_a_measurement_outlasts_its_node_but_not_its_template():
    bench = Bench(1, scaling={"max": 3})
    bench.nodes["n1"].status.allocatable = {"cpu": "3900m", "memory": "15Gi"}
    bench.nodes["n1"].metadata.labels[ZONE] = "a"
    describe(bench, TEMPLATE, labels="rack=a")
    bench.nodes.clear()
    node, _ = describe(bench, TEMPLATE)
    assert node.status.allocatable["cpu"] == "3900m" and "rack" not in node.metadata.labels
    machine = bench.deployment.spec.template.spec
    machine.infrastructure_ref.name = "larger"
    node, _ = describe(bench, TEMPLATE)
    assert (node.status.allocatable["cpu"], node.metadata.labels[ZONE]) == (4, "a")
    machine.failure_domain = "b"
    assert ZONE not in describe(bench, TEMPLATE)[0].metadata.labels


def test_an_unknown_size_names_the_annotations():
    bench = Bench(0, scaling={"max": 3})
    _, warnings = describe(bench, cpu="4")
    assert f"{objects.CAPACITY_PREFIX}memory on MachineDeployment" in warnings["UnknownNodeSize"]
    assert bench.group.status.new_node is None


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("memory", "16 GB"),
        ("memory", "16384"),
        ("cpu", "-1"),
        ("labels", "a"),
        ("labels", "a=b c"),
        ("taints", "a=b"),
    ],
)
def test_a_bad_annotation_is_named(key, text):
    _, warnings = describe(Bench(0), TEMPLATE, **{key: text})
    assert warnings["InvalidAnnotation"].startswith(f"annotation {objects.CAPACITY_PREFIX}{key} of")


def test_nodes_that_lack_a_taint_of_the_template_are_named():
    bench = Bench(2, nodeTemplate={"taints": [{"key": "db", "effect": "NoSchedule"}]})
    bench.nodes["n1"].spec.taints = (Taint("db", "NoSchedule"),)
    assert describe(bench, TEMPLATE)[1]["TaintsMissing"].startswith("n2: no taint db")


def test_a_bad_entry_leaves_the_other_labels_and_taints_and_the_size():
    notes = {"labels": "oops,rack=a", "taints": "gpu=1:NoSchedule,oops"}
    node, warnings = describe(Bench(0, scaling={"max": 3}), TEMPLATE, **notes)
    assert (node.metadata.labels["rack"], node.status.allocatable["cpu"]) == ("a", 4)
    assert (node.spec.taints, [*warnings]) == (
        (Taint("gpu", "NoSchedule", "1"),),
        ["InvalidAnnotation"],
    )


def test_a_taint_that_only_the_bootstrap_template_sets_is_named():
    bench, gpu = Bench(2, scaling={"max": 3}), Taint("gpu", "NoSchedule")
    passing = (
        Taint("node.kubernetes.io/unschedulable", "NoSchedule"),
        Taint("node.cluster.x-k8s.io/uninitialized", "NoSchedule"),
        Taint("node.cluster.x-k8s.io/outdated-revision", "PreferNoSchedule"),
    )
    bench.nodes["n1"].spec.taints, bench.nodes["n2"].spec.taints = (*passing, gpu), passing
    assert describe(bench, TEMPLATE)[1] == {}
    bench.nodes["n2"].spec.taints += (gpu,)
    assert describe(bench, TEMPLATE)[1]["TaintsUndeclared"].startswith(
        "every node has the taint gpu:"
    )
    assert describe(bench, TEMPLATE, taints="gpu:NoSchedule")[1] == {}
