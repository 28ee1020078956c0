from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.api.diskvolume import DiskVolumeSpec
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.kube.cache import Caches
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.storage.model.persistent_volume import location
from tests.support import workloads
from tests.support.caches import put


def test_both_ends_of_a_move_hold_their_node_before_and_after_the_switch():
    caches = Caches(None)
    cluster, lvs = CachedClusterState(caches), {"old": "pv", "new": "pv-copy"}
    for node, lv in lvs.items():
        put(cluster.nodes, workloads.node(node, labels={TOPOLOGY_LABEL: node}))
        group = {"name": "ssd", "size": 8, "free": 4, "extentSize": 4, "volumes": {lv: 4}}
        storage = {"metadata": {"name": node}, "status": {"volumeGroups": [group]}}
        put(caches.of(ALL_NODE_STORAGES), storage)
    for node, expected in (("old", [["pv"], ["pv-copy"]]), ("new", [["pv"], ["pv"]])):
        spec = location(lvs[node], DiskVolumeSpec(node, "ssd", "ssd", 4), "")
        put(cluster.volumes, {"metadata": {"name": "pv"}, "spec": spec})
        assert [cluster.local_volumes(each) for each in lvs] == expected
