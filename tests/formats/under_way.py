"""Records what a release stores only while work is under way, or only under Cluster API."""

import asyncio
import contextlib

from elbowroom.api.consolidation import RECORD
from elbowroom.kube import tasks
from elbowroom.scheduling import surge
from tests.chaos.checker.packing import PACKED
from tests.chaos.checker.world import at
from tests.support.cluster_api import conversion, kinds
from tests.support.cluster_api.rig import ClusterApi
from tests.support.cluster_api.stand_in import StandIn
from tests.support.waiting import eventually

_GROUP = "machines"


def _notes(item):
    return item["metadata"].get("annotations", {})


async def capture(run):
    """By plural, as in `objects.json`."""
    consolidating, released = await _in_a_consolidation(run)
    group, machine = await _under_cluster_api(run.rig)
    return {"nodegroups": [consolidating, group], "pods": [released], "machines": [machine]}


async def _first(api, kind, holds):
    async def found():
        return next(filter(holds, (await api.objects(kind)).values()), None)

    return await eventually(found, f"one of the {kind}", seconds=120)


async def _in_a_consolidation(run):
    api, user = run.rig.api, run.workload.user
    await user.patch("deployments", PACKED, {"replicas": 9})
    await _first(api, "deployments", lambda x: at(x, "status.readyReplicas") == 9)
    seen = asyncio.gather(
        _first(api, "groups", lambda x: '"evict"' in _notes(x).get(RECORD, "")),
        _first(api, "pods", lambda x: surge.RELEASED in _notes(x)),
    )
    await user.patch("deployments", PACKED, {"replicas": 3})
    return await seen


async def _under_cluster_api(rig):
    plane, client = rig.plane, rig.client
    async with contextlib.AsyncExitStack() as stack:
        port = stack.enter_context(conversion.serving(plane))
        core = (conversion.with_webhook(each, plane, port) for each in kinds.core_crds())
        await plane.install(client, [*kinds.provider_crds(), *core])
        capi = ClusterApi(rig, plane, client, real=False)
        await capi.create_cluster()
        for controller in (capi.infrastructure, StandIn(client, client)):
            await stack.enter_async_context(tasks.background(controller.run()))
        await capi.add(replicas=1)
        await capi.group(_GROUP, replicas=1)

        async def hooked():
            _, listing = await rig.api.call("GET", kinds.MACHINES.path(kinds.NAMESPACE))
            return [x for x in listing["items"] if any("elbowroom" in key for key in _notes(x))]

        def is_ready(group):
            return at(group, "metadata.name") == _GROUP and at(group, "status.readyReplicas")

        [machine] = await eventually(hooked, seconds=120)
        return await _first(rig.api, "groups", is_ready), machine
