"""Exact orders of a CKS group's passes and steps."""

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.autoscaling.model.scale_up_limits import ScaleUpLimits
from elbowroom.kube.objects.node import ALL_NODES
from tests.support.caches import put
from tests.support.cks_fleet import CksFleet
from tests.support.snapshots import snapshot_of


async def draining_the_last_of(workers):
    fleet = CksFleet(workers=workers)
    fleet.set_replicas(workers - 1)
    names = fleet.names("worker")
    assert await fleet.reconcile() == [("drain", {names[-1]})]
    return fleet, names


async def test_a_dropped_plan_does_not_pass_for_a_drain():
    fleet, (*_, d, e) = await draining_the_last_of(5)
    fleet.set_replicas(3)
    await fleet.finish()
    assert await fleet.reconcile(stored=False) == [("drain", {d, e})]
    assert await fleet.reconcile() == [("drain", {d, e})]
    await fleet.finish()
    assert await fleet.reconcile() == [("destroy", {d, e})]
    await fleet.finish()
    assert (set(fleet.destroyed), fleet.destroyed_undrained) == ({d, e}, [])


async def test_a_cordon_does_not_pass_for_a_drain():
    fleet, (_, d, e) = await draining_the_last_of(3)
    await fleet.finish()
    fleet.cordon_as_user(d)
    fleet.set_replicas(1)
    await fleet.reconcile(stored=False)
    assert await fleet.reconcile() == [("drain", {d, e})]
    await fleet.finish()


async def test_a_step_is_not_changed_by_a_later_plan():
    fleet, (_, d, e) = await draining_the_last_of(3)
    await fleet.finish()
    assert await fleet.reconcile() == [("destroy", {e})]
    fleet.set_replicas(1)
    await fleet.reconcile()
    await fleet.finish()
    assert fleet.destroyed == [e]
    assert await fleet.reconcile() == [("drain", {d})]
    await fleet.finish()


async def test_a_node_that_a_user_uncordons_after_its_drain_is_drained_again():
    fleet, (_, e) = await draining_the_last_of(2)
    await fleet.finish()
    await fleet.uncordon(e)
    assert await fleet.reconcile() == [("drain", {e})]
    await fleet.finish()


async def test_no_drain_starts_while_an_uncordon_of_its_node_may_still_land():
    fleet, (_, e) = await draining_the_last_of(2)
    await fleet.finish()
    fleet.set_replicas(2)
    assert await fleet.reconcile() == [("uncordon", e)]
    fleet.set_replicas(1)
    assert await fleet.reconcile() == []
    await fleet.finish()
    assert await fleet.reconcile() == [("drain", {e})]
    await fleet.finish()


async def test_a_new_vm_is_on_its_way_while_cks_scales_and_for_a_minute_at_most_otherwise():
    async def nodes_on_their_way():
        await fleet.reconcile()
        snapshot = snapshot_of(scale_up_limits.QUERIES)
        snapshot[ALL_NODE_GROUPS], snapshot[ALL_NODES] = [fleet.group], fleet.cluster_state.nodes
        return [node.name for node in ScaleUpLimits(snapshot).launching["prod"]]

    fleet = CksFleet()
    fleet.joins = lambda name: False
    fleet.set_replicas(2)
    await fleet.reconcile_once()
    _, new = fleet.names("worker")
    assert await nodes_on_their_way() == [new]
    fleet.wait(600)
    fleet.cluster["state"] = "Scaling"
    assert await nodes_on_their_way() == [new]
    fleet.cluster["state"] = "Running"
    assert await nodes_on_their_way() == []


async def test_a_vm_that_a_failed_scale_left_is_not_on_its_way():
    fleet = CksFleet()
    await fleet.fail_scale_up()
    await fleet.reconcile(stored=False)
    assert [member.launching for member in fleet.plan.members] == [False, False]


def report(fleet, name, *orphans):
    ready = {"type": "Ready", "status": "True", "reason": "Reporting", "message": ""}
    group = {"name": "ssd", "size": 2**33, "free": 0, "extentSize": 2**22}
    group["volumes"] = dict.fromkeys(orphans, 2**30)
    status = {"conditions": [ready], "volumeGroups": [group], "orphans": [*orphans]}
    put(fleet.cluster_state.local.storages, {"metadata": {"name": name}, "status": status})


async def with_a_worker_that_a_restore_forgot():
    fleet = CksFleet(workers=2)
    old, forgotten = fleet.names("worker")
    report(fleet, old)
    fleet.cluster_state.nodes.get(forgotten).metadata.creation_timestamp = fleet.now
    fleet.set_replicas(1)
    assert await fleet.reconcile() == []
    assert f"waiting for the agent on {forgotten}" in fleet.ready.message
    return fleet, old, forgotten


async def test_a_worker_that_registers_again_keeps_the_volumes_that_it_then_reports():
    fleet, old, forgotten = await with_a_worker_that_a_restore_forgot()
    report(fleet, forgotten, "pvc-1")
    await fleet.settle()
    assert fleet.destroyed == [old]


async def test_a_worker_without_an_agent_holds_up_a_scale_down_for_five_minutes():
    fleet, _, forgotten = await with_a_worker_that_a_restore_forgot()
    fleet.wait(300)
    await fleet.settle()
    assert fleet.destroyed == [forgotten]
