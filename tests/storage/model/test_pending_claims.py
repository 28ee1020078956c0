"""The operator and the simulations agree on what a PVC needs, but for two stated differences."""

import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.kube.cache import Caches
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.model import volume_binding
from elbowroom.storage.model.volume_binding import VolumeBinding
from tests.support import disks, foreign_kinds, traps
from tests.support.caches import put
from tests.support.disks import GIB
from tests.support.snapshots import snapshot_of

CLONE = {"dataSourceRef": disks.clone_of("source")}


def resolved(spec, thin=True, driver=traps.DRIVER, pool="ssd"):
    """Return both answers for a PVC, in a cluster with the bound PVC `source` on node a."""
    listers = Listers(Caches(None), "kube-system")
    group = {"name": "vg", "size": 10 * GIB, "free": 9 * GIB, "extentSize": 2**22}
    group |= {"volumes": {"source": GIB}}
    if thin:
        group["thinPools"] = [{"name": "tp", "size": 5 * GIB}]
        group["placements"] = {"source": {"layout": {"thinPool": "tp"}}}
    source = traps.claim("source", status={"phase": "Bound"}, volumeName="source")
    pv = traps.volume("source", "a", key=TOPOLOGY_LABEL, driver=driver)
    pv["spec"]["claimRef"]["uid"] = "u"
    objects = [
        (listers.nodes, traps.edited(traps.machine("a"), labels={TOPOLOGY_LABEL: "a"})),
        (listers.storages, traps.ours("NodeStorage", "a", {}, status={"volumeGroups": [group]})),
        (listers.pools, traps.disk_pool({"thin": {"pool": "tp"}} if thin else {})),
        (listers.classes, traps.storage_class(**{"elbowroom.dev/pool": pool})),
        (listers.disk_volumes.cache, traps.disk_volume("source", phase="Ready", size=GIB)),
        (listers.persistent_volumes, pv),
        (listers.claims, traps.edited(source, uid="u")),
        (listers.claims, traps.edited(traps.claim("new", **spec), uid="v")),
    ]
    *_, claim = [put(cache, manifest) for cache, manifest in objects]
    pod = put(listers.pods, traps.pod("p", claims=["new"]))
    binding = VolumeBinding(snapshot_of(volume_binding.QUERIES, *(x for _, x in objects)))
    [operator] = listers.pending_claims([claim], binding.capacity)
    [simulated] = binding.pre_filter(pod, {})[0]
    return operator, simulated


@pytest.mark.parametrize(("spec", "node"), [({}, ""), (CLONE, "a")])
def test_both_make_the_same_request(spec, node):
    operator, simulated = resolved(spec)
    assert operator.request == simulated.request
    assert (operator.request.size, operator.request.node) == (GIB, node)


@pytest.mark.parametrize(
    ("spec", "cluster", "cause"),
    [
        ({"accessModes": ["ReadWriteMany"]}, {}, "needs shared storage"),
        (CLONE, {"thin": False}, "source is thick"),
        (CLONE, {"driver": "other.example"}, "has no volume of"),
        (CLONE | {"volumeMode": "Block"}, {}, "has volumeMode Filesystem"),
        (CLONE | disks.request("100Mi")["spec"], {}, "at least 1Gi"),
    ],
)
def test_both_name_the_same_problem(spec, cluster, cause):
    operator, simulated = resolved(spec, **cluster)
    assert cause in operator.problem
    assert simulated.problem == f"claim new: {operator.problem}"


def test_only_the_operator_needs_the_pool_to_exist():
    operator, simulated = resolved({}, pool="planned")
    assert "'planned', which does not exist" in operator.problem
    assert (simulated.problem, simulated.request.pool) == (None, "planned")


def test_only_the_operator_looks_for_a_volume_snapshot():
    operator, simulated = resolved({"dataSourceRef": foreign_kinds.from_snapshot("source")})
    assert "VolumeSnapshot source, does not exist" in operator.problem
    assert (simulated.problem, simulated.node_affinity) == (None, None)
    assert "must go to the node of VolumeSnapshot source" in simulated.assumption
