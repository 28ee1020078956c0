"""An upgrade in place under churn, by docs/how-to/upgrade.md."""

import asyncio
import contextlib

from tests.chaos import cloud, faults, manifests, releases
from tests.chaos.checker.world import DISRUPTED, Violation, label

# No user changes this group, so only the upgrade could replace its node.
_STEADY = "steady"
_CHURN_SECONDS = 15


async def from_the_old_release(run):
    """Return whether the cluster came to rest, before and after."""
    rig = run.rig
    with contextlib.ExitStack() as old_cloud:
        old_cloud.enter_context(cloud.matching_parts_of_names(rig.cloud))
        await run.workload.furnish()
        await run.workload.user.create("groups", manifests.group(_STEADY, 1))
        if not await run.settle():
            return False
        before = _steady_nodes(run.world)
        async with run.churning():
            await asyncio.sleep(_CHURN_SECONDS)
            run.tell("upgrading")
            # The CRDs, then both operators at once as on the host network, then the agents.
            await rig.plane.install(rig.client, await releases.CURRENT.crds())
            run.count("upgrade", await _stop_operators(rig))
            old_cloud.close()
            await _start(rig, releases.CURRENT)
    rig.api.not_installed.clear()
    if not await run.settle():
        return False
    if (after := _steady_nodes(run.world)) != before:
        run.note([Violation(DISRUPTED, f"the upgrade has replaced {before} with {after}")])
    await run.command("doctor", codes=(0, 1))
    return True


async def _stop_operators(rig):
    async with faults.holding_a_write(*rig.operators.values()) as at_work:
        stops = [asyncio.create_task(each.stop()) for each in rig.operators]
        await asyncio.sleep(0)
    await asyncio.gather(*stops)
    return at_work


async def _start(rig, release):
    rig.start_operators(release, rig.operators.values())
    await rig.leader()
    rig.release = release
    for machine in list(rig.machines.values()):
        machine.install(release)
        await asyncio.sleep(2 * machine.powered)


def _steady_nodes(world):
    nodes = world.api["nodes"].items()
    return [name for name, x in nodes if label(x, "elbowroom.dev/node-group") == _STEADY]
