"""The maximum that the cluster-autoscaler is told while a pod waits for the node of its volume."""

import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.growth.autoscaler import pinned, provider
from elbowroom.kube.objects.node import HOSTNAME_LABEL
from tests.growth.test_decision import group, waiting
from tests.support import traps as t
from tests.support.headroom import machine, pod
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of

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
    """Of `w`, with the full node n1, and of `other`, with the full node n2."""
    cluster = [group("w", [1], **BY, **options), group("other", [2], **BY)]
    for number in (1, 2):
        labels = dict.fromkeys((TOPOLOGY_LABEL, TOPOLVM_LABEL, ZONE), f"n{number}")
        cluster += [machine(number, labels=labels), pod(f"full-{number}", "4", f"n{number}")]
    blocks = pod_range("r", "10.64.0.0/16 by 24")
    snapshot = snapshot_of(pinned.QUERIES, blocks, *cluster, *manifests, live=True)
    described = provider._descriptions(snapshot)
    return described["w"]["max_size"], described["other"]["max_size"]


@pytest.mark.parametrize("options", [{}, {"key": TOPOLVM_LABEL}, {"waits": False}])
def test_the_group_of_the_volumes_node_is_at_its_maximum(options):
    assert maxima(*tied(**options)) == (1, 10)


@pytest.mark.parametrize(
    "options",
    [{"key": HOSTNAME_LABEL}, {"key": ZONE}, {"on": "n1"}, {"schedulingGates": [{"name": "x"}]}],
)
def test_a_pod_that_does_not_mislead_lowers_nothing(options):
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
