import json
from pathlib import Path

import pytest

from elbowroom.importers import cluster_api, cluster_api_objects
from elbowroom.kube.errors import BadInput
from elbowroom.nodegroups.providers.clusterapi.objects import (
    CAPACITY_PREFIX,
    MAX_SIZE,
    MIN_SIZE,
    TOPOLOGY_NAME_LABEL,
)
from tests.support.snapshots import thing

SAMPLE = Path(__file__).parent / "samples/machine-deployments.yaml"
API, OPTION = "cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/autoscaling-options-"


def deployment(key="prod/a", given=None, kind="MachineDeployment", metadata=None, **spec):
    metadata = {"annotations": given or {MIN_SIZE: "1", MAX_SIZE: "5"}} | (metadata or {})
    return thing(API, kind, key, metadata=metadata, spec={"clusterName": "main"} | spec)


@pytest.fixture
def run(tmp_path):
    def convert(*objects, **options):
        (file := tmp_path / "objects.json").write_text(json.dumps(objects))
        choices = cluster_api.ClusterApiImportOptions(**options)
        found = cluster_api_objects.from_files([file], choices.namespace)
        imported = cluster_api.convert(found, choices)
        specs = {each["metadata"]["name"]: each["spec"] for each in imported.manifests}
        return specs, "\n".join(imported.notes)

    return convert


def test_both_versions_become_groups_that_keep_their_size():
    options = cluster_api.ClusterApiImportOptions(kubeconfig_secret="management")
    imported = cluster_api.convert(cluster_api_objects.from_files([SAMPLE], ""), options)
    where = {"namespace": "prod", "kubeconfigSecret": "management"}
    assert [each["spec"] for each in imported.manifests] == [
        {
            "scaling": {"max": 4},
            "clusterAPI": where | {"machineDeployment": "gpu", "joinTimeoutSeconds": 1800},
        },
        {
            "scaling": {"min": 1, "max": 10, "settleSeconds": 1200},
            "clusterAPI": where | {"machineDeployment": "md-0"},
        },
    ]
    [left_out] = [each for each in imported.notes if each.startswith("MachineDeployment")]
    assert "md-0: the option scaledownutilizationthreshold is not carried over" in left_out
    command = f"kubectl annotate machinedeployment -n prod gpu md-0 {MIN_SIZE}- {MAX_SIZE}-"
    assert imported.notes[-1].endswith(command)


@pytest.mark.parametrize(
    ("given", "scaling"),
    [
        ({MAX_SIZE: "3"}, {"max": 3}),
        ({MIN_SIZE: "+2", MAX_SIZE: "010"}, {"min": 2, "max": 10}),
        ({MAX_SIZE: "9999"}, {"max": 2000}),
        ({MAX_SIZE: "3", f"{OPTION}scaledownunneededtime": "0"}, {"max": 3, "settleSeconds": 1}),
        (
            {MAX_SIZE: "3", f"{OPTION}scaledownunneededtime": "1H"},
            {"max": 3, "settleSeconds": 3600},
        ),
    ],
)
def test_annotations_are_read_as_the_autoscaler_reads_them(run, given, scaling):
    specs, _ = run(deployment(given=given))
    assert specs["a"]["scaling"] == scaling


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (deployment("prod/b", {MIN_SIZE: "1"}), "max-size is missing"),
        (deployment("prod/b", {MIN_SIZE: "3", MAX_SIZE: "2"}), "below the minimum"),
        (deployment("prod/b", {MIN_SIZE: "0", MAX_SIZE: "0"}), "its maximum is 0"),
        (deployment("prod/b", {MIN_SIZE: "-1", MAX_SIZE: "2"}), "'-1' is not a whole number"),
        (deployment("prod/b", {MAX_SIZE: "2 "}), "'2 ' is not a whole number"),
        (deployment("prod/b", {MAX_SIZE: "9999"}, replicas=2001), "at most 2,000 nodes"),
        (deployment("prod/b", kind="MachinePool"), "scales only a MachineDeployment"),
        (deployment("prod/b", kind="MachineSet"), "scales only a MachineDeployment"),
        (deployment("prod/${CLUSTER_NAME}-md"), "clusterctl generate"),
        (deployment("prod/b; ls"), "not a valid name"),
        (deployment("prod/" + "b" * 64), "at most 63 characters"),
    ],
)
def test_one_that_cannot_be_imported_is_named_and_stops_no_other(run, other, cause):
    specs, notes = run(deployment(), other)
    assert list(specs) == ["a"]
    assert cause in notes.partition("\n")[0]
    with pytest.raises(BadInput, match=cause):
        run(other)


def test_what_the_autoscaler_does_not_scale_is_passed_over(run):
    owner = {"ownerReferences": [{"kind": "MachineDeployment", "name": "a"}]}
    copy = deployment("prod/a-x", kind="MachineSet", metadata=owner)
    fixed = deployment("prod/fixed", {"note": "x"})
    database = thing("postgresql.cnpg.io/v1", "Cluster", "prod/main", spec={"paused": "x"})
    assert run(deployment(), copy, fixed, database) == run(deployment())
    with pytest.raises(BadInput, match="no MachineDeployment has the annotation"):
        run(fixed)


@pytest.mark.parametrize(
    ("given", "note"),
    [
        ({}, "to grow from zero"),
        ({f"{CAPACITY_PREFIX}labels": "a=b,c"}, "'c' is not KEY=VALUE"),
        ({f"{CAPACITY_PREFIX}taints": "a=b"}, "'a=b' is not KEY=VALUE:EFFECT"),
        ({f"{CAPACITY_PREFIX}memory": "16GB"}, "/memory of MachineDeployment prod/a"),
        ({}, "min-size too, or it is scaled to 1"),
        ({f"{CAPACITY_PREFIX}dra-driver": "gpu"}, "dra-driver is not read"),
        ({f"{OPTION}scaledownunreadytime": "1m"}, "MachineHealthCheck"),
        ({f"{OPTION}scaledownunneededtime": "1d"}, "cannot read '1d' either"),
        ({f"{OPTION}scaledownunneededtime": "10"}, "'10' is not a duration"),
        ({f"{OPTION}maxnodeprovisiontime": "25h"}, "joinTimeoutSeconds is at most 86,400"),
        ({"cluster.x-k8s.io/paused": ""}, "is paused"),
    ],
)
def test_what_is_not_carried_over_is_said(run, given, note):
    specs, notes = run(deployment(given={MAX_SIZE: "5"} | given))
    assert specs == run(deployment(given={MAX_SIZE: "5"}))[0]
    assert note in notes


def test_one_cluster_must_be_chosen(run):
    objects = deployment(), deployment("prod/b", clusterName="other"), deployment("test/c")
    with pytest.raises(BadInput, match="prod/main, prod/other, test/main"):
        run(*objects)
    with pytest.raises(BadInput, match="select no autoscaled MachineDeployment"):
        run(*objects, cluster_name="mian")
    assert list(run(*objects, cluster_name="other")[0]) == ["b"]
    assert list(run(*objects, namespace="test")[0]) == ["c"]


def test_the_command_to_take_over_goes_to_the_cluster_that_was_read(run):
    _, notes = run(deployment(), kubectl_flags=("--context", "my admin"))
    assert "kubectl --context 'my admin' annotate machinedeployment -n prod a " in notes


def test_a_namespace_is_never_guessed(run):
    with pytest.raises(BadInput, match="give --namespace"):
        run(deployment("a"))
    assert run(deployment("a"), namespace="prod") == run(deployment("prod/a"))


def test_with_a_cluster_class_the_changes_go_into_the_topology(run):
    topology = {"workers": {"machineDeployments": [{"name": "workers", "replicas": 2}]}}
    cluster = thing(API, "Cluster", "prod/main", spec={"topology": topology})
    _, notes = run(cluster, deployment(metadata={"labels": {TOPOLOGY_NAME_LABEL: "workers"}}))
    assert "remove `replicas` from its entry" in notes
    assert "from workers in the spec.topology of Cluster prod/main" in notes
    assert "kubectl annotate" not in notes
    with pytest.raises(BadInput, match="a ClusterClass generates them"):
        run(cluster)
