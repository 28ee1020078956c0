from datetime import UTC, datetime

import pytest

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import decision
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.nodegroups.providers.clusterapi import conflicts, objects
from tests.nodegroups.providers.clusterapi.bench import Bench, group


def pause_cluster(bench):
    bench.cluster.spec.paused = True


def pause_spec(bench):
    bench.deployment.spec.paused = True


def pause_by_annotation(bench):
    bench.deployment.metadata.annotations[objects.PAUSED] = ""


def set_by_topology(bench, replicas=2):
    bench.deployment.metadata.labels[objects.TOPOLOGY_NAME_LABEL] = "workers"
    entries = objects.TopologyEntry("other", 1), objects.TopologyEntry("workers", replicas)
    bench.cluster.spec.topology.workers.machine_deployments = entries


def add_cluster_autoscaler(bench):
    bench.deployment.metadata.annotations[objects.MAX_SIZE] = "5"


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (pause_cluster, "Paused: Cluster prod/c has spec.paused"),
        (pause_spec, "Paused: MachineDeployment prod/md has spec.paused"),
        (pause_by_annotation, "Paused: MachineDeployment prod/md has the annotation"),
        (set_by_topology, "ReplicasSetByTopology: Cluster prod/c would write"),
        (add_cluster_autoscaler, "ClusterAutoscalerConflict: cluster-autoscaler may scale"),
    ],
)
@pytest.mark.parametrize("replicas", [1, 3, None])
def test_a_group_that_others_decide_is_guarded_and_not_scaled(change, text, replicas):
    bench = Bench(2, replicas=replicas)
    change(bench)
    assert bench.settle().says().startswith(text if replicas else "Ready")
    assert (bench.scaled, bench.cordoned, bench.is_hooked("n1")) == ([], [], True)
    assert bool(bench.group.status.setback) == bool(replicas)


def test_a_topology_without_replicas_is_scaled():
    bench = Bench(2, replicas=3)
    set_by_topology(bench, None)
    assert bench.settle().scaled == [3]


def test_a_scale_by_hand_stays_until_the_spec_changes():
    bench = Bench(2, replicas=2).settle()
    bench.scale(4, "kubectl")
    text = "ScaledElsewhere: kubectl has scaled MachineDeployment prod/md to 4"
    assert bench.settle().wait(86400).says().startswith(text) and not bench.scaled
    bench.want(3)
    assert (bench.settle().says(), bench.scaled) == ("Ready: 3 nodes", [3])


def test_a_write_that_is_undone_before_it_is_seen_is_not_repeated():
    bench = Bench(2, replicas=2).settle()
    bench.want(3)
    bench.once()
    bench.scale(2, "argocd")
    assert bench.settle().says().startswith("ScaledElsewhere: argocd") and bench.scaled == [3]


def autoscale(bench):
    snapshot = Snapshot(bench.now)
    snapshot[ALL_NODE_GROUPS], snapshot[ALL_NODES] = [bench.group], bench.nodes.values()
    assert decision.needs_resize(bench.group)
    bench.want(decision.decide(snapshot, ScaleDownCandidates()).resizes["w"].replicas)
    return bench.settle()


def test_an_autoscaled_group_adopts_a_size_and_yields_to_whoever_sets_it_again():
    bench = Bench(2, replicas=2, scaling={"max": 9}).settle()
    bench.scale(3, "flux")
    assert (autoscale(bench.settle()).says(), bench.scaled) == ("Ready: 3 nodes", [])
    bench.want(4)
    bench.settle().scale(3, "flux")
    assert "to 3 again" in autoscale(bench.settle()).says() and bench.group.status.setback
    assert (bench.wait(1800).says(), bench.scaled) == ("Ready: 3 nodes", [4])


def test_a_missing_machine_deployment_is_not_taken_for_an_empty_one():
    bench = Bench(2, scaling={"max": 9})
    deployment, bench.deployment = bench.deployment, None
    assert not decision.needs_resize(bench.settle().group) and not bench.is_hooked("n1")
    bench.deployment = deployment
    assert autoscale(bench.settle()).group.spec.replicas == 2


def test_of_two_groups_the_one_that_has_the_machine_deployment_keeps_it():
    first, second, elsewhere = Bench(1).group, group("a"), group("b")
    elsewhere.spec.cluster_api.namespace = "test"
    groups = [first, second, elsewhere]
    assert [bool(conflicts.already_managed(x, groups)) for x in groups] == [True, False, False]
    first = groups[0] = Bench(1).settle().group
    assert [bool(conflicts.already_managed(x, groups)) for x in groups] == [False, True, False]
    first.metadata.deletion_timestamp = datetime(2030, 1, 1, tzinfo=UTC)
    assert conflicts.already_managed(second, groups) is None
