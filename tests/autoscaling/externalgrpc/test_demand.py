"""The maximum that the cluster-autoscaler is told while a pod waits for an existing node's disk."""

from datetime import UTC, datetime

import pytest

from elbowroom.api.diskpool import DRIVER, TOPOLOGY_LABEL
from elbowroom.autoscaling.externalgrpc import demand, provider, views
from elbowroom.kube import meta
from elbowroom.kube.objects.node import HOSTNAME_LABEL
from tests.autoscaling.model.test_decision import group, joined, waiting
from tests.autoscaling.test_autoscaling import scaled
from tests.support import traps as t
from tests.support.disks import request
from tests.support.headroom import machine, pod
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of, thing

BY = {"by": "ClusterAutoscaler"}
TOPOLVM_LABEL = "topology.topolvm.io/node"
ZONE = "topology.kubernetes.io/zone"


def tied(node="n1", key=TOPOLOGY_LABEL, **options):
    return [
        t.volume("data", node, key=key),
        t.claim(volumeName="data"),
        t.pod("db", claims=["data"], **({"waits": True} | options)),
    ]


def maxima(*manifests, **options):
    """Return the max_size of `w`, with the full node n1, and of `other`, with the full node n2."""
    cluster = [group("w", [1], **BY, **options), group("other", [2], **BY)]
    for number in (1, 2):
        labels = dict.fromkeys((TOPOLOGY_LABEL, TOPOLVM_LABEL, ZONE), f"n{number}")
        cluster += [machine(number, labels=labels), pod(f"full-{number}", "4", f"n{number}")]
    return maxima_of(*cluster, *manifests)


def maxima_of(*manifests):
    blocks = pod_range("r", "10.64.0.0/16 by 24")
    snapshot = snapshot_of(demand.QUERIES, blocks, *manifests, live=True)
    described = provider._group_messages(snapshot)
    return described["w"].max_size, described["other"].max_size


@pytest.mark.parametrize("options", [{}, {"key": TOPOLVM_LABEL}, {"waits": False}])
def test_the_group_of_the_volumes_node_is_at_its_maximum(options):
    assert maxima(*tied(**options)) == (1, 10)


@pytest.mark.parametrize(
    "options",
    [{"key": HOSTNAME_LABEL}, {"key": ZONE}, {"on": "n1"}, {"schedulingGates": [{"name": "x"}]}],
)
def test_a_pod_that_would_cause_no_useless_scale_up_lowers_no_maximum(options):
    assert maxima(*tied(**options)) == (10, 10)


def test_a_node_that_has_gone_may_have_been_copied_for_any_group():
    assert maxima(*tied("gone")) == (1, 1)


def test_other_pods_get_their_nodes_and_no_more():
    assert maxima(*tied(), *waiting(3, "2")) == (3, 10)
    assert maxima(*tied(), *waiting(3, "2"), replicas=3) == (3, 10)
    assert maxima(*tied(), *waiting(3, "5")) == (1, 10)
    assert maxima(*tied(), *waiting(30, "3")) == (10, 10)
    assert maxima(*tied(), t.pod("batch", waits=True, schedulerName="another")) == (2, 10)


def test_the_group_can_still_reach_its_minimum():
    assert maxima(*tied(), min=3) == (3, 10)


def starting(*manifests, claims=1, made=None, labels=None, provisioner=DRIVER):
    """Return the maxima with pods that each need a disk, while n1 is Ready but has no agent."""
    groups = [group("w", [1], **BY), group("other", **BY)]
    for each in groups:
        each["spec"]["nodeTemplate"] = scaled("10Gi")["nodeTemplate"]
    node = joined(made or meta.timestamp(datetime.now(UTC)))
    node["metadata"]["labels"] = labels or {}
    cluster = [*groups, node, t.disk_pool(), t.storage_class(provisioner)]
    for name in (f"db-{number}" for number in range(claims)):
        cluster += [t.claim(name, **request("8Gi")["spec"]), t.pod(name, claims=[name], waits=True)]
    return maxima_of(*cluster, *manifests)


def capacity(**labels):
    fields = {"storageClassName": "ssd", "nodeTopology": {"matchLabels": labels}, "capacity": "9Gi"}
    return thing("storage.k8s.io/v1", "CSIStorageCapacity", "kube-system/c", **fields)


def test_no_group_scales_up_for_a_pvc_that_a_starting_node_will_take():
    assert starting() == (1, 0)
    assert starting(claims=3) == (3, 2)
    assert starting(claims=0) == starting(provisioner="another.driver") == (10, 10)


def test_a_node_has_started_once_the_scheduler_can_see_its_free_space():
    labels = {TOPOLOGY_LABEL: "n1"}
    assert starting(capacity(**labels), labels=labels) == (10, 10)
    assert starting(capacity(**labels)) == starting(labels=labels) == (1, 0)
    assert starting(capacity(**{views.TEMPLATE_LABEL: "true"})) == (1, 0)


def test_a_node_whose_agent_never_starts_is_not_waited_for():
    assert starting(made="2020-01-01T00:00:00Z") == (2, 1)
