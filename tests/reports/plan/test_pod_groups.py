"""`plan -f` places the pods of custom resources that nest their templates."""

import pytest

from elbowroom.kube.errors import BadInput
from tests.reports.plan.planning import cluster, plan
from tests.support.snapshots import thing
from tests.support.workloads import node, pod, pod_spec

TWO = [node("a"), node("b"), pod("idle", "a", cpu="0")]
POD = {"template": {"spec": pod_spec()}}
LWS = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"


def ray_spec(autoscaling=False, **group):
    workers = [POD | {"groupName": "gpu"} | group]
    spec = {"headGroupSpec": POD, "workerGroupSpecs": workers}
    return spec | {"enableInTreeAutoscaling": autoscaling}


def ray(**group):
    return thing("ray.io/v1", "RayCluster", "x", spec=ray_spec(**group))


def job_set(replicas, **job):
    jobs = [{"name": "w", "replicas": replicas, "template": {"spec": POD | job}}]
    return thing("jobset.x-k8s.io/v1alpha2", "JobSet", "x", spec={"replicatedJobs": jobs})


def leader_worker_set(replicas, size, **fields):
    templates = {"size": size, "workerTemplate": POD["template"]} | fields
    return thing(*LWS, "x", spec={"replicas": replicas, "leaderWorkerTemplate": templates})


def volcano(*tasks):
    return thing("batch.volcano.sh/v1alpha1", "Job", "x", spec={"tasks": list(tasks)})


def pytorch(**specs):
    return thing("kubeflow.org/v1", "PyTorchJob", "x", spec={"pytorchReplicaSpecs": specs})


def wanted(answer):
    return {each.name.removeprefix("x/"): each.wanted for each in answer.workloads}


@pytest.mark.parametrize(
    ("document", "groups"),
    [
        (ray(replicas=7), {"head": 1, "gpu": 7}),
        (ray(replicas=4, numOfHosts=2), {"head": 1, "gpu": 8}),
        (ray(minReplicas=9, maxReplicas=20), {"head": 1, "gpu": 9}),
        (ray(replicas=9, maxReplicas=2), {"head": 1, "gpu": 2}),
        (ray(replicas=9, suspend=True), {"head": 1, "gpu": 0}),
        (
            thing("ray.io/v1", "RayJob", "x", spec={"rayClusterSpec": ray_spec(replicas=8)}),
            {"head": 1, "gpu": 8},
        ),
        (job_set(3, parallelism=3), {"w": 9}),
        (job_set(3, parallelism=3, completions=2), {"w": 6}),
        (leader_worker_set(3, 4), {"leader": 3, "worker": 9}),
        (leader_worker_set(3, 1), {"leader": 3}),
        (pytorch(Master=POD, Worker=POD | {"replicas": 8}), {"Master": 1, "Worker": 8}),
        (volcano(*[POD | {"name": "t", "replicas": 5}] * 2), {"t": 5, "t-2": 5}),
        (thing("a.test/v1", "Herd", "x", spec={"web": POD | {"replicas": 2}}), {"web": 2}),
    ],
)
def test_each_group_is_placed_and_a_yes_is_not_sure(document, groups):
    answer, total = plan(cluster(*TWO), document), sum(groups.values())
    assert wanted(answer) == groups
    assert (answer.fits, answer.count) == (total <= 8, min(total, 8))
    assert answer.not_modelled[0].startswith("the controller of")


def test_a_leader_may_have_its_own_template():
    answer = plan(cluster(*TWO), leader_worker_set(1, 2, leaderTemplate={"spec": pod_spec("5")}))
    assert [(x.name, x.fits) for x in answer.workloads] == [("x/leader", False), ("x/worker", True)]


@pytest.mark.parametrize(("autoscaling", "count"), [(True, 20), (False, 2)])
def test_the_peak_has_the_maximum_of_rays_autoscaler(autoscaling, count):
    document = ray(autoscaling=autoscaling, replicas=2, maxReplicas=20)
    assert wanted(plan(cluster(*TWO), document))["gpu"] == 2
    assert wanted(plan(cluster(*TWO), document, peak=True))["gpu"] == count


@pytest.mark.parametrize(
    ("document", "owner", "labels"),
    [
        (ray(replicas=7), "RayCluster/x", {"ray.io/group": "gpu"}),
        (job_set(8), "Job/x-w-0", {"jobset.sigs.k8s.io/jobset-name": "x"}),
        (leader_worker_set(2, 4), "StatefulSet/x-0", {"leaderworkerset.sigs.k8s.io/name": "x"}),
    ],
)
def test_the_pods_that_run_already_are_not_doubled(document, owner, labels):
    running = (pod(f"p{i}", "ab"[i % 2], labels, owner) for i in range(8))
    assert plan(cluster(*TWO, *running), document).fits


@pytest.mark.parametrize(
    "document",
    [
        leader_worker_set(1, 2, volumeClaimTemplates=[{"spec": {}}]),
        ray(replicas="40"),
        thing("a.test/v1", "Herd", "x", spec={"shards": 9, "web": POD | {"replicas": 2}}),
        thing("a.test/v1", "HerdTemplate", "x", spec={"web": POD | {"replicas": 40}}),
    ],
)
def test_what_is_not_a_group_still_makes_a_yes_unknown(document):
    assert plan(cluster(*TWO), document).fits is None


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (POD | {"replicas": -1}, "negative"),
        ({"template": {"spec": pod_spec(nodeselector={"a": "b"})}}, "did you mean nodeSelector"),
        ({"template": {"spec": pod_spec(nodeName=3)}}, r"tasks\[0\].template.spec.nodeName"),
    ],
)
def test_a_mistake_in_a_group_is_an_error(task, cause):
    with pytest.raises(BadInput, match=cause):
        plan(cluster(*TWO), volcano({"replicas": 1} | task))
