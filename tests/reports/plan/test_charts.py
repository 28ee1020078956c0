"""What popular charts render: a plain yes where nothing is in doubt, and never a false one."""

import pytest

from elbowroom.kube.errors import BadInput
from elbowroom.reports.plan import plan_report
from tests.reports.plan.planning import cluster, plan, rows, storage_class
from tests.support import traps
from tests.support.snapshots import thing
from tests.support.workloads import deployment, node, pod, stateful_set

TWO = [node("a"), node("b"), pod("idle", "a", cpu="0")]
DUMPED = [traps.edited(each, resourceVersion="1") for each in TWO]


def is_sure(*documents, within=TWO):
    return plan_report.finished(plan(cluster(*within), *documents)).sure


def scaled_object(metadata=None, **spec):
    spec["scaleTargetRef"] = {"name": "web"}
    return thing("keda.sh/v1alpha1", "ScaledObject", "web", spec=spec, metadata=metadata or {})


def test_an_empty_scheduler_name_is_the_default_scheduler():
    assert is_sure(deployment(1, schedulerName="", priorityClassName=""))


@pytest.mark.parametrize(
    ("provisioner", "mode", "sure"),
    [
        ("ebs.csi.aws.com", "WaitForFirstConsumer", True),
        ("rook-ceph.rbd.csi.ceph.com", "Immediate", True),
        # The volume may be made in a zone where the pod cannot run.
        ("ebs.csi.aws.com", "Immediate", False),
        ("rancher.io/local-path", "WaitForFirstConsumer", False),
    ],
)
def test_network_storage_needs_no_published_space(provisioner, mode, sure):
    found = storage_class("ssd", provisioner, volumeBindingMode=mode)
    assert is_sure(stateful_set("8Gi", replicas=3), within=[*TWO, found]) is sure


def test_a_dump_without_csi_nodes_leaves_the_attach_limits_in_doubt():
    within = cluster(*DUMPED, storage_class("ssd", "ebs.csi.aws.com"))
    answer = plan(within, stateful_set("8Gi", replicas=3))
    assert answer.not_modelled == ["limits on how many volumes a node can attach"]


def test_ephemeral_storage_that_hand_written_nodes_leave_out_is_not_zero():
    web = deployment(1)
    [container] = web["spec"]["template"]["spec"]["containers"]
    container["resources"]["requests"]["ephemeral-storage"] = "50Mi"
    answer = plan(cluster(*TWO), web)
    assert answer.fits
    assert answer.not_modelled == [
        "ephemeral-storage, which the file gives for no node: it is assumed to fit"
    ]
    assert plan(cluster(*DUMPED), web).wall == "disk"
    assert plan(cluster(node("a", more={"ephemeral-storage": "1Mi"})), web).wall == "disk"


@pytest.mark.parametrize(
    ("spec", "peak", "wanted"),
    [
        ({}, False, 1),
        ({"minReplicaCount": 20}, False, 20),
        # With a surge of a quarter.
        ({"maxReplicaCount": 4}, True, 5),
        ({}, True, 125),
    ],
)
@pytest.mark.parametrize("given", [{}, {"replicas": 0}])
def test_a_scaled_object_counts_as_its_autoscaler(spec, peak, wanted, given):
    web = deployment(None)
    web["spec"] |= given
    answer = plan(cluster(*TWO), scaled_object(**spec), web, peak=peak)
    assert rows(answer) == [
        ("Deployment", "web", wanted, min(wanted, 8), "cpu" if wanted > 8 else None)
    ]


def test_a_scaled_object_that_is_paused_or_scales_something_else_is_unknown():
    paused = scaled_object({"annotations": {"autoscaling.keda.sh/paused-replicas": "50"}})
    assert plan(cluster(*TWO), paused, deployment(1)).fits is None
    assert plan(cluster(*TWO), scaled_object(), deployment(1, "other")).fits is None


def test_a_scaled_object_with_crossed_bounds_is_an_error():
    with pytest.raises(BadInput, match=r"ScaledObject web: spec\.maxReplicaCount"):
        plan(cluster(*TWO), scaled_object(minReplicaCount=200), deployment(1))


JOB = {"job": {"spec": {"template": {"spec": {"containers": [{"name": "c"}]}}}}}


@pytest.mark.parametrize(
    ("group", "kind", "spec", "fits"),
    [
        ("kubevirt.io", "VirtualMachine", {"instancetype": {"name": "u1.8xlarge"}}, None),
        ("minio.min.io", "Tenant", {"pools": [{"servers": 4}]}, None),
        ("redis.redis.opstreelabs.in", "RedisCluster", {"clusterSize": 3}, None),
        ("example.test", "Machine", {"cpu": {"cores": 48}}, None),
        ("operator.victoriametrics.com", "VMSingle", {}, None),
        ("argoproj.io", "AnalysisTemplate", {"metrics": [{"count": 5, "provider": JOB}]}, None),
        ("argoproj.io", "AnalysisTemplate", {"metrics": [{"count": 5}]}, True),
        ("projectcontour.io", "HTTPProxy", {"routes": [{"retryPolicy": {"count": 3}}]}, True),
        ("logging.banzaicloud.io", "Output", {"buffer": {"chunk_limit_size": "8MB"}}, True),
        (
            "autoscaling.k8s.io",
            "VerticalPodAutoscaler",
            {"updatePolicy": {"updateMode": "Off"}},
            True,
        ),
    ],
)
def test_only_a_custom_resource_that_needs_capacity_makes_a_yes_unknown(group, kind, spec, fits):
    custom = thing(f"{group}/v1", kind, "x", spec=spec)
    assert plan(cluster(*TWO), deployment(1), custom).fits is fits
