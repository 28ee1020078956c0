import pytest

from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.nodegroups.model.state import Progress
from elbowroom.nodegroups.providers.cloudstack import cloud_state
from elbowroom.nodegroups.providers.cloudstack.plan_input import PlanInput
from elbowroom.nodegroups.providers.cloudstack.provider import plan_within_walls
from tests.support.fleet import OWNER, Fleet
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of


async def situation_of(fleet):
    site = await cloud_state.locate(fleet.cloud, fleet.spec)
    seen = await cloud_state.take(site, fleet.group, OWNER, ())
    return PlanInput(fleet.group, seen, fleet, Progress(), fleet.now, lambda: "new")


async def test_blocks_are_not_counted_for_a_plain_scale_up():
    fleet = Fleet()
    plan = await plan_within_walls(await situation_of(fleet), lambda _: pytest.fail("counted"))
    assert [member.name for member in plan.members] == ["w-new"]


@pytest.mark.parametrize(
    ("disabled", "names", "reasons"),
    [(False, ["w-1", "w-new"], []), (True, ["w-1"], ["NoPodBlock"])],
)
async def test_a_surge_goes_by_the_counted_blocks(disabled, names, reasons):
    fleet = Fleet()
    await fleet.settle()
    fleet.spec.template = "newer"
    blocks = pod_range("pods", "10.0.0.0/22 by 24", disabled=disabled)
    it = await situation_of(fleet)

    async def count(group):
        return scale_up_limits.free_pod_cidrs(snapshot_of(scale_up_limits.QUERIES, blocks), group)

    plan = await plan_within_walls(it, count)
    assert [member.name for member in plan.members] == names
    assert [problem.reason for problem in plan.problems] == reasons
