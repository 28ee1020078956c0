import pytest

from elbowroom.api.nodegroup import DESTROY_LOCAL_VOLUMES
from elbowroom.kube import meta
from elbowroom.nodegroups.providers.clusterapi.objects import HELD, HOOK, ScalableSpec
from tests.nodegroups.providers.clusterapi.bench import Bench


def with_volume(**spec):
    bench = Bench(2, **spec).settle()
    bench.volumes["n1"] = ["shop/data"]
    return bench


def test_a_machine_without_volumes_is_cordoned_before_it_is_let_go():
    bench = Bench(2).settle()
    assert [bench.notes(name) for name in ("m1", "m2")] == [{HOOK: "w"}] * 2
    bench.delete("m1")
    bench.once()
    assert (bench.cordoned, bench.notes("m1")) == (["n1"], {HOOK: "w"})
    assert (bench.settle().destroyed, bench.drained) == (["n1"], set())


def test_a_volume_that_lands_just_before_the_cordon_holds_the_machine():
    bench = Bench(2).settle()
    bench.delete("m1")
    bench.once()
    bench.volumes["n1"] = ["shop/data"]
    bench.settle()
    assert (bench.destroyed, bench.cordoned) == ([], [])
    assert bench.says().startswith("LocalVolumes: n1 holds local volumes (shop/data)")
    assert bench.says("Warning").startswith("MachineHeld: the deletion of Machine m1 is held")
    assert "set spec.localVolumes to Move" in bench.notes("m1")[HELD]


def test_a_rollout_with_move_goes_on_once_the_volumes_have_left():
    bench = with_volume(replicas=2, localVolumes="Move")
    bench.roll()
    first, second, *_ = bench.settle().group.status.members
    assert (first.phase, first.reason, second.revision) == ("Draining", "Outdated", "set-1")
    assert bench.says().startswith("MovingVolumes") and "being moved" in bench.notes("m1")[HELD]
    bench.volumes.clear()
    assert (bench.settle().destroyed, bench.scaled) == (["n1", "n2"], [])


ON_DELETE = {"strategy": {"type": "OnDelete"}}


@pytest.mark.parametrize("fields", [{"rollout": ON_DELETE}, ON_DELETE], ids=["v1beta2", "v1beta1"])
def test_with_on_delete_a_held_machine_gets_a_node_for_its_volumes(fields):
    bench = with_volume(replicas=2, localVolumes="Move")
    bench.deployment.spec = meta.convert({"replicas": 2} | fields, ScalableSpec)
    bench.roll()
    assert "as you delete their Machines: 2 nodes to go" in bench.settle().says()
    bench.delete("m1")
    assert bench.settle().phases == {"n1": "Draining", "n2": "Joined", "n3": "Joined"}
    bench.volumes = {"n2": ["shop/logs"], "n3": ["shop/data"]}
    bench.settle().delete("m2")
    assert bench.settle().phases == {"n2": "Draining", "n3": "Joined", "n4": "Joined"}
    bench.volumes["n4"] = bench.volumes.pop("n2")
    assert (bench.settle().phases, bench.scaled) == ({"n3": "Joined", "n4": "Joined"}, [3, 2])


def test_a_cluster_that_ignores_the_hook_is_named_once_there_are_volumes():
    bench = Bench(1)
    bench.has_control_plane = False
    assert bench.settle().says("Warning") == ""
    bench.volumes["n1"] = ["shop/data"]
    assert bench.settle().says("Warning").startswith("HookIgnored: Cluster prod/c has no")


def test_a_held_dead_node_is_replaced_at_once_and_goes_only_with_consent():
    bench = with_volume(replicas=2)
    bench.nodes["n1"].status.conditions = ()
    bench.delete("m1")
    assert bench.settle().phases == {"n1": "Draining", "n2": "Joined", "n3": "Joined"}
    assert "elbowroom nodes mark n1 --destroy-local-volumes" in bench.notes("m1")[HELD]
    bench.nodes["n1"].metadata.annotations[DESTROY_LOCAL_VOLUMES] = "true"
    assert (bench.settle().says(), bench.destroyed) == ("Ready: 2 nodes", ["n1"])
    assert bench.scaled == [3, 2]


def test_a_hook_that_a_user_removes_from_a_held_machine_stays_removed():
    bench = with_volume()
    bench.delete("m1")
    del bench.settle().notes("m1")[HOOK]
    bench.once()
    bench.once()
    assert HOOK not in bench.notes("m1") and bench.phases["n1"] == "Destroying"


def test_a_machine_that_is_deleted_before_it_is_adopted_is_held():
    bench = Bench(1)
    bench.volumes["n1"] = ["shop/data"]
    bench.delete("m1")
    bench.once()
    assert bench.settle().phases == {"n1": "Draining"}


def test_a_deleted_node_still_holds_its_machine():
    bench = with_volume()
    del bench.nodes["n1"]
    bench.delete("m1")
    assert "elbowroom disks retire n1" in bench.settle().notes("m1")[HELD]


def test_the_volumes_are_guarded_after_the_machine_deployment_is_gone():
    bench = with_volume(replicas=2)
    bench.deployment = None
    bench.delete("m1")
    bench.delete("m2")
    assert (bench.settle().destroyed, bench.phases) == (["n2"], {"n1": "Draining"})
    assert bench.says().startswith("NoMachineDeployment") and bench.group.status.replicas is None
