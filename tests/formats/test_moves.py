"""Today's operator and agents end the VolumeMoves that were under way in `stored.MOVES`.

Move `m` is committed: one PV is replaced, and the other is deleted and exists only as a manifest.
Move `web` has copied a thin volume, and waits for a PodDisruptionBudget.
"""

import contextlib

import msgspec

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.volumemove import VOLUME_MOVES
from elbowroom.kube import tasks
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.sandbox.disks.lvm import SimulatedLvm
from elbowroom.storage.agent import main as agent
from elbowroom.storage.model import move_state, tags
from tests.formats import stored
from tests.support.disks import FaultyHost
from tests.support.waiting import eventually

OF_A_MOVE = (tags.SEALED, tags.INCOMING, tags.VERIFIED, tags.MOVE_SNAPSHOT_OF)


def volumes_of(hosts):
    found = (x for host in hosts.values() for x in host.lvm.groups["ssd"].volumes.items())
    return {name: volume for name, volume in found if volume.kind == "thin"}


def move_tags(hosts):
    return {x for lv in volumes_of(hosts).values() for x in OF_A_MOVE if tags.value(lv.tags, x)}


async def test_a_committed_move_is_completed_and_another_is_rolled_back(cluster, tmp_path_factory):
    objects, hosts = stored.read(stored.MOVES, "objects"), {}
    for node, lvm in stored.read(stored.MOVES, "lvm").items():
        hosts[node] = FaultyHost({})
        hosts[node].lvm = msgspec.convert(lvm, SimulatedLvm)
    assert move_tags(hosts) == set(OF_A_MOVE)
    contents = {name: lv.content for name, lv in volumes_of(hosts).items()}
    # The status is left behind, so that the record on the first target must be read.
    [committed] = [x for x in objects["volumemoves"] if x["metadata"]["name"] == "m"]
    committed["status"]["stage"] = "Stopping"
    await stored.restore(cluster.plane, objects)
    switching = (await cluster.client.get(VOLUME_MOVES, "m")).status
    [copying] = (await cluster.client.get(VOLUME_MOVES, "web")).status.volumes
    wanted = {x.target: contents[x.source] for x in switching.volumes}
    wanted[copying.source] = contents[copying.source]
    assert all(wanted.values())

    async with contextlib.AsyncExitStack() as stack:
        for node, host in hosts.items():
            # With no address for moves, the copy cannot go on.
            settings = agent.AgentSettings(node, tmp_path_factory.mktemp("n"), register=False)
            running = agent.run(cluster.client, host, settings)
            await stack.enter_async_context(tasks.background(running))
        cluster.start_operator("--parts=disks")

        async def ended():
            volumes = await cluster.all(DISK_VOLUMES)
            return {x.name for x in volumes} == wanted.keys() and not move_tags(hosts)

        await eventually(ended)
        await cluster.until(VOLUME_MOVES, "web", lambda x: x.status.phase == "Failed")
        await cluster.until(VOLUME_MOVES, "web", lambda x: not x.metadata.finalizers)
    assert {name: lv.content for name, lv in volumes_of(hosts).items()} == wanted
    assert not (await cluster.client.get(NODES, switching.from_node)).spec.taints
    for entry in switching.volumes:
        pv = await cluster.client.get(PERSISTENT_VOLUMES, entry.persistent_volume)
        assert (pv.spec.csi.volume_handle, pv.spec.claim_ref.name) == (entry.target, entry.claim)
        assert move_state.moved_from(pv) == [entry.source]
        assert pv.spec.persistent_volume_reclaim_policy == "Delete"
