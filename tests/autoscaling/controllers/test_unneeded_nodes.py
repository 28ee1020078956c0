"""The annotations that keep an empty node."""

import pytest

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.autoscaling.controllers.unneeded_nodes import UnneededNodes
from elbowroom.autoscaling.model.annotations import SAFE_TO_EVICT
from elbowroom.kube import meta
from elbowroom.kube.cache import Caches
from elbowroom.kube.objects.pod import DO_NOT_DISRUPT
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from tests.support.caches import put
from tests.support.consolidation import group
from tests.support.workloads import node, pod

KEEP = {DO_NOT_DISRUPT: "true"}


@pytest.mark.parametrize(
    ("on_node", "on_daemon", "consolidation", "stays"),
    [
        ({}, {}, {}, False),
        (KEEP, {}, None, True),
        ({"karpenter.sh/do-not-consolidate": "true"}, {}, {}, True),
        ({}, KEEP, {}, True),
        ({}, KEEP, None, False),
        ({}, {SAFE_TO_EVICT: "false"}, {}, False),
    ],
)
def test_which_annotations_keep_an_empty_node(on_node, on_daemon, consolidation, stays):
    cluster = CachedClusterState(Caches(None))
    machine, daemon = node("n0", podCIDR="10.0.0.0/24"), pod("d", "n0", owner="DaemonSet/d")
    machine["metadata"]["annotations"], daemon["metadata"]["annotations"] = on_node, on_daemon
    put(cluster.nodes, machine)
    put(cluster.pods, daemon)
    groups = [meta.convert(group("w", [0], consolidation=consolidation), NodeGroup)]
    unneeded = UnneededNodes(cluster)
    unneeded.candidates(groups, 0)
    assert unneeded.candidates(groups, 3600).removable == (set() if stays else {"n0"})
