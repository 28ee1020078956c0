"""Rolls and repairs, with the planner against the in-process cloud."""

import pytest

from elbowroom.api.nodegroup import Rollout
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.meta import find_condition
from elbowroom.nodegroups.model.local_volumes import Consent
from elbowroom.nodegroups.model.state import NodeState
from tests.support.fleet import Fleet


async def changed(replicas, *limits, **more):
    """A settled group whose template has just changed, and its nodes."""
    fleet = Fleet(replicas=replicas)
    await fleet.settle()
    fleet.group.spec.rollout = Rollout(*limits, **more)
    fleet.spec.template = "newer"
    return fleet, fleet.vm_names()


def serving(fleet):
    return {name for name, node in fleet.nodes.items() if node.ready and not node.cordoned_by_us}


def warning(fleet):
    return find_condition(fleet.group.status.conditions, "Warning").reason


@pytest.mark.parametrize(("surge", "unavailable"), [(1, 0), (0, 1), (3, 0), (2, 2), (50, 0)])
async def test_a_roll_uses_its_limits_and_keeps_within_them(surge, unavailable):
    fleet, old = await changed(6, surge, unavailable)
    seen = []
    fleet.simulator.observers.append(lambda: seen.append((len(fleet.vm_names()), serving(fleet))))
    await fleet.settle()
    assert max(vms for vms, _ in seen) == 6 + min(surge, 6)
    assert min(len(nodes) for _, nodes in seen) == 6 - unavailable
    assert not fleet.vm_names() & old and fleet.simulator.writes["deployVirtualMachine"] == 12
    assert (fleet.ready.status, fleet.group.status.updated_replicas) == ("True", 6)


@pytest.mark.parametrize(("surge", "unavailable"), [(1, 0), (0, 1), (2, 1)])
async def test_a_node_that_does_not_join_halts_the_roll_until_the_change_is_undone(
    surge, unavailable
):
    fleet, old = await changed(4, surge, unavailable)
    fleet.joins = lambda name: False
    for _ in range(5):
        await fleet.settle()
        fleet.wait(1000)
    assert (fleet.ready.reason, warning(fleet)) == ("NeverJoined", "RolloutHalted")
    assert len(serving(fleet)) == 4 - unavailable
    kept = serving(fleet)
    fleet.spec.template, fleet.joins = "ubuntu-k8s", lambda name: True
    fleet.group.metadata.generation += 1
    await fleet.settle()
    assert fleet.ready.status == "True" and fleet.vm_names() & old == kept


@pytest.mark.parametrize(
    "new_node_state", [NodeState(), NodeState(ready=True), NodeState(has_pod_cidr=True)], ids=str
)
async def test_no_old_node_goes_for_one_that_lacks_a_block_or_is_not_ready(new_node_state):
    fleet, old = await changed(3)
    fleet.new_node_state = new_node_state
    for _ in range(4):
        await fleet.settle()
        fleet.wait(1000)
    assert old <= serving(fleet) and len(fleet.vm_names()) == 4


async def test_no_node_goes_while_none_can_be_deployed():
    fleet, old = await changed(3, 0, 2)
    fleet.launch_blocked = ConditionError("no such template", "NotFound")
    await fleet.settle()
    assert (fleet.ready.reason, serving(fleet)) == ("NotFound", old)


@pytest.mark.parametrize("wall", ["NoPodBlock", "NoNodeAddress"])
async def test_a_surge_waits_for_a_pod_cidr_and_an_address(wall):
    fleet, old = await changed(3)
    if wall == "NoPodBlock":
        fleet.free_pod_cidrs = lambda: 3 - len(fleet.vm_names())
    else:
        fleet.free_addresses = 0
    await fleet.settle()
    assert (fleet.ready.reason, fleet.vm_names()) == (wall, old)
    most = []
    fleet.simulator.observers.append(lambda: most.append(len(fleet.vm_names())))
    fleet.group.spec.rollout.max_unavailable = 1
    await fleet.settle()
    assert (fleet.group.status.updated_replicas, max(most)) == (3, 3)


async def test_local_volumes_and_budgets_are_reported_and_not_forced():
    fleet, _ = await changed(3)
    fleet.volumes["w-1"], fleet.guarded = ["data"], {"w-2"}
    for _ in range(20):
        await fleet.reconcile_once()
    assert fleet.ready.reason == "DrainBlocked" and fleet.vm_names() >= {"w-1", "w-2"}
    fleet.volumes["w-2"] = ["late"]
    await fleet.settle()
    assert fleet.ready.reason == "LocalVolumes" and "w-1 holds" in fleet.ready.message
    assert len(fleet.vm_names()) == 3 and serving(fleet) >= {"w-1", "w-2"}
    fleet.guarded.clear()
    for name in fleet.volumes:
        fleet.alter(name, consent=Consent(covers_any=True))
    await fleet.settle()
    assert (fleet.ready.status, fleet.group.status.updated_replicas) == ("True", 3)


async def test_a_paused_group_still_scales_and_removes_its_old_nodes_first():
    fleet, old = await changed(2, paused=True)
    await fleet.scale(3)
    assert (fleet.ready.status, warning(fleet)) == ("True", "RolloutPaused")
    assert old < fleet.vm_names()
    await fleet.scale(1)
    assert fleet.vm_names() == {"w-3"}


async def test_nodes_that_are_taken_back_are_not_rolled():
    fleet = Fleet(replicas=2)
    await fleet.settle()
    fleet.group.status.members = []
    await fleet.settle()
    assert fleet.vm_names() == {"w-1", "w-2"}


async def failing(replicas, *names):
    fleet = Fleet(replicas=replicas)
    await fleet.settle()
    for name in names:
        fleet.alter(name, ready=False, unreachable=True)
    await fleet.settle()
    return fleet


async def after(fleet, seconds):
    fleet.wait(seconds)
    await fleet.settle()
    return fleet.vm_names()


async def test_a_node_that_stays_unready_is_replaced():
    fleet = await failing(2, "w-1")
    assert await after(fleet, 899) == {"w-1", "w-2"}
    assert await after(fleet, 1) == {"w-2", "w-3"}


async def test_where_nodes_need_no_block_the_lack_of_one_excuses_none():
    fleet = await failing(2, "w-1")
    for name in ("w-1", "w-2"):
        fleet.alter(name, has_pod_cidr=False, unreachable=False)
    assert await after(fleet, 900) == {"w-2", "w-3"}


async def test_a_vm_whose_node_was_deleted_is_kept_and_reported():
    fleet = await failing(2)
    del fleet.nodes["w-1"]
    assert await after(fleet, 10_000) == {"w-1", "w-2"}
    assert [each.reason for each in fleet.plan.warnings] == ["NodeMissing"]


async def test_none_is_replaced_while_many_fail_nor_the_last_to_recover():
    fleet = await failing(4, "w-1", "w-2")
    names = fleet.vm_names()
    assert await after(fleet, 10_000) == names and fleet.ready.reason == "ManyNotReady"
    fleet.alter("w-1", ready=True)
    assert await after(fleet, 1) == await after(fleet, 899) == names
    assert "w-2" not in await after(fleet, 1)


@pytest.mark.parametrize("why", ["volumes", "cordoned", "off", "others fail too"])
async def test_an_unready_node_is_kept(why):
    fleet = await failing(1, "w-1")
    if why == "volumes":
        fleet.volumes["w-1"] = ["data"]
    elif why == "cordoned":
        fleet.alter("w-1", cordoned=True)
    elif why == "off":
        fleet.group.spec.repair.after_seconds = 0
    else:
        fleet.nodes["of-another-group"] = NodeState(unreachable=True)
    assert await after(fleet, 10_000) == {"w-1"}
