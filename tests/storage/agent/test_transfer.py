"""Two agents copy a volume, with the test in the operator's place."""

import asyncio
import contextlib
import dataclasses

import pytest
from grpc import StatusCode

from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES, NODE_STORAGES
from elbowroom.kube import tasks
from elbowroom.kube.errors import Failure
from elbowroom.kube.objects.storage import ALL_PERSISTENT_VOLUMES, PERSISTENT_VOLUMES
from elbowroom.sandbox.disks.state import Filesystem, SimulatedVolume
from elbowroom.storage.agent.transfer import source as source_module
from elbowroom.storage.agent.transfer.connection import Identity, ticket
from elbowroom.storage.agent.transfer.stream import VERSION, Hello, Welcome
from elbowroom.storage.model import tags
from tests.support.agent_rig import MIB, SECRET, refused
from tests.support.disks import OwnAgent
from tests.support.waiting import eventually


class Pair:
    """The DiskVolume `a` on the agent `old`, and `b` on `new`."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.old, self.new = OwnAgent(cluster, folder), OwnAgent(cluster, folder)

    async def create(self, name, agent, thin, **spec):
        spec |= {"node": agent.name, "pool": "ssd", "volumeGroup": "ssd"}
        spec |= {"size": spec.get("size", 32 * MIB), "layout": {"thinPool": "tp"} if thin else {}}
        await self.cluster.create(DISK_VOLUMES, {"metadata": {"name": name}, "spec": spec})
        await self.cluster.until(DISK_VOLUMES, name, lambda it: it.status.phase == "Ready")

    async def begin(self, thin=True, used=True, **target):
        await self.create("a", self.old, thin)
        if used:
            await self.old.stage("a")
            self.old.volumes["a"].content = SECRET
        await self.create("b", self.new, thin, transfer=self.transfer("Target", "a"), **target)
        await self.change("a", transfer=self.transfer("Source", "b"))

    @staticmethod
    def transfer(role, peer, move="m"):
        return {"move": move, "role": role, "peer": peer}

    async def get(self, name):
        return await self.cluster.client.get(DISK_VOLUMES, name)

    async def change(self, name, **spec):
        await self.cluster.client.patch(DISK_VOLUMES, await self.get(name), {"spec": spec})

    async def until(self, reached):
        """Pass the certificates on until `reached` accepts the two DiskVolumes."""

        async def step():
            a, b = await self.get("a"), await self.get("b")
            for ours, theirs in ((a, b), (b, a)):
                asked, peer = ours.spec.transfer, theirs.transfer_status
                if asked and peer and asked.peer_certificate != peer.certificate:
                    fields = {"peerCertificate": peer.certificate, "peerAddress": peer.address}
                    await self.change(ours.name, transfer=fields)
            return a.transfer_status and b.transfer_status and reached(a, b) and (a, b)

        return await eventually(step)

    async def source_is(self, phase):
        return (await self.until(lambda a, _: a.transfer_status.phase == phase))[0].transfer_status

    async def seal(self):
        await self.change("a", transfer={"final": True})
        await self.until(lambda a, _: a.transfer_status.seal)

    async def finish(self):
        await self.seal()
        await self.old.kubelet("NodeUnstageVolume", "a")
        await self.until(lambda a, b: b.is_verified_copy_of(a))

    async def end(self, name):
        await self.change(name, transfer=None)
        await self.cluster.until(DISK_VOLUMES, name, lambda it: not it.status.transfer)

    async def remove(self, name, removal):
        await self.change(name, removal=removal)
        await self.cluster.until(DISK_VOLUMES, name, lambda it: it.status.phase == "Removed")


@pytest.fixture
async def pair(api_server, cluster, short_folder):
    cluster.wipe_afterwards(ALL_NODE_STORAGES, ALL_DISK_VOLUMES, ALL_PERSISTENT_VOLUMES)
    made = Pair(cluster, short_folder)
    for each in (made.old, made.new):
        each.host.lvm.run("lvcreate", "-n", "tp", "--type", "thin-pool", "-L", str(2**30), "ssd")
        await each.register()
        each.start()
    yield made
    await made.old.kill()
    await made.new.kill()


async def restart(agent):
    await agent.kill()
    agent.start()


def fill_pool(agent):
    full = Filesystem("ext4", 2**30, filler=2**30 * 95 // 100)
    agent.volumes["x"] = SimulatedVolume("", 2**30, [], filesystem=full, kind="thin", pool="tp")


async def test_a_move_survives_restarts_and_its_source_goes_although_the_pv_stays(pair):
    old, new = pair.old, pair.new
    await pair.begin(persistentVolume="a")
    await pair.source_is("Synced")
    storage = await pair.cluster.client.get(NODE_STORAGES, old.name)
    assert sum("elbowroom.dev/move-snapshot-of=a" in x.tags for x in old.volumes.values()) == 1
    assert not storage.status.orphans + storage.status.unmanaged
    assert storage.status.moves_enabled
    await pair.seal()
    old.volumes["tp"].metadata_snapshot = True
    await restart(old)
    await restart(new)
    old.volumes["a"].content = "last"
    await pair.finish()
    await refused(StatusCode.FAILED_PRECONDITION, old.stage("a"))
    await refused(StatusCode.INTERNAL, new.stage("b"))
    # An upgrade during a move must find these tags.
    seal = (await pair.get("a")).transfer_status.seal
    assert f"elbowroom.dev/sealed={seal}" in old.volumes["a"].tags
    assert {"elbowroom.dev/incoming=m", f"elbowroom.dev/verified={seal}"} < {*new.volumes["b"].tags}

    before, new.host.commands = (await pair.get("a")).transfer_status.certificate, []
    await restart(old)
    await restart(new)
    await pair.until(lambda a, _: a.transfer_status.certificate != before)
    await pair.source_is("Done")
    assert not new.host.ran("blkdiscard")
    await pair.end("b")
    await new.stage("b")
    assert new.volumes["b"].content == "last"

    csi = {"driver": "lvm.elbowroom.dev", "volumeHandle": "b"}
    spec = {"capacity": {"storage": "8Mi"}, "accessModes": ["ReadWriteOnce"], "csi": csi}
    await pair.cluster.create(PERSISTENT_VOLUMES, {"metadata": {"name": "a"}, "spec": spec})
    await pair.change("b", removal="Always")
    await pair.cluster.until(DISK_VOLUMES, "b", lambda it: it.reason == "NotReleased")
    await pair.remove("a", "Always")
    assert (list(old.volumes), old.volumes["tp"].metadata_snapshot) == (["tp"], False)


async def test_cancelling_gives_the_source_back_and_leaves_nothing(pair):
    await pair.begin()
    await pair.source_is("Synced")
    await pair.finish()
    await pair.end("a")
    await pair.old.stage("a")
    assert (list(pair.old.volumes), pair.old.volumes["a"].content) == (["tp", "a"], SECRET)

    # The pod has written since, so the same move must not find its target verified.
    await pair.change("a", transfer=pair.transfer("Source", "b") | {"final": True})
    assert "unsealed" in (await pair.source_is("Failed")).message
    assert not (await pair.get("b")).is_verified_copy_of(await pair.get("a"))
    await pair.remove("b", "IfUnused")
    assert list(pair.new.volumes) == ["tp"]


async def test_a_volume_that_was_never_used_arrives_blank_without_its_extents_bytes(pair):
    pair.old.host.lvm.groups["ssd"].residue = "someone else's"
    await pair.begin(thin=False, used=False)
    await pair.finish()
    await pair.end("b")
    assert (tags.BLANK in pair.new.volumes["b"].tags, pair.new.volumes["b"].content) == (True, "")


async def test_a_partial_target_is_never_released_and_a_used_volume_is_never_a_target(pair):
    await pair.begin(thin=False)
    await pair.source_is("Synced")
    await pair.end("b")
    assert "not switched" in await refused(StatusCode.INTERNAL, pair.new.stage("b"))
    await pair.change("a", transfer=pair.transfer("Target", "b", move="other"))
    found = await pair.cluster.until(DISK_VOLUMES, "a", lambda it: it.transfer_status)
    assert (found.transfer_status.phase, found.transfer_status.address) == ("Failed", "")
    assert "not made for this move" in found.transfer_status.message


async def test_only_the_named_peer_gets_in_and_the_port_closes_afterwards(pair):
    await pair.create("b", pair.new, False, transfer=pair.transfer("Target", "a"))
    named, other = Identity(), Identity()
    await pair.change("b", transfer={"peerCertificate": named.certificate})
    target = await pair.cluster.until(DISK_VOLUMES, "b", lambda it: it.transfer_status)
    address, certificate = target.transfer_status.address, target.transfer_status.certificate

    async def welcome(identity, move="m", expected=certificate):
        with contextlib.suppress(OSError):
            connection = await identity.connect(address, ticket(move, "a", "b"), expected)
            with contextlib.closing(connection):
                await connection.run(connection.send_message, Hello(VERSION, MIB, bytes(16), ""))
                return await connection.run(connection.receive_message, Welcome)

    assert (await eventually(lambda: welcome(named))).size == 32 * MIB
    assert await welcome(other) is None
    assert await welcome(named, move="other") is None
    assert await welcome(named, expected=other.certificate) is None
    await pair.remove("b", "IfUnused")
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(*address.split(":"))


@pytest.mark.parametrize("cause", ["near full", "its source has", "not enabled"])
async def test_a_target_that_cannot_take_the_volume_says_why(pair, cause):
    if cause == "near full":
        fill_pool(pair.new)
    if cause == "not enabled":
        pair.new.settings = dataclasses.replace(pair.new.settings, move_address="")
        await restart(pair.new)
    await pair.begin(size=(4 if cause == "its source has" else 32) * MIB)
    _, target = await pair.until(lambda _, b: b.transfer_status.phase == "Failed")
    assert cause in target.transfer_status.message
    await pair.end("a")
    assert list(pair.old.volumes) == ["tp", "a"]


async def test_a_source_whose_pool_fills_up_goes_on_without_snapshots(pair, monkeypatch):
    monkeypatch.setattr(source_module, "_WATCH_SECONDS", 0.05)
    await pair.begin()
    await pair.source_is("Synced")
    fill_pool(pair.old)
    await eventually(lambda: list(pair.old.volumes) == ["tp", "a", "x"])
    pair.old.volumes["a"].content = "last"
    await pair.finish()
    await pair.end("b")
    assert pair.new.volumes["b"].content == "last"


async def test_a_lost_target_is_reported_and_retried(pair):
    await pair.begin(thin=False)
    await pair.source_is("Synced")
    await pair.new.kill()
    async with tasks.background(pair.finish()):
        source, _ = await pair.until(lambda a, _: a.transfer_status.stalled_since)
    assert "the connection to 127.0.0.1" in source.transfer_status.message
    pair.new.start()
    assert (await pair.source_is("Done")).stalled_since is None


async def test_an_error_that_passes_while_nothing_is_sent_does_not_stall_the_move(pair):
    def fail(command):
        raise Failure("LVM is busy")

    await pair.begin(thin=False)
    await pair.source_is("Synced")
    await pair.old.kubelet("NodeUnstageVolume", "a")
    pair.old.host.before, pair.old.volumes["a"].active = fail, False
    await pair.until(lambda a, _: a.transfer_status.message == "LVM is busy")
    pair.old.host.before = lambda command: None
    await pair.until(lambda a, _: not a.transfer_status.stalled_since)
