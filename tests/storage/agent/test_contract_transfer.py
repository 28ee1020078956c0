"""Both ends of a transfer on one machine, simulated or real, with TLS on loopback between them."""

import asyncio
import contextlib
import os
import random
from pathlib import Path

import pytest
from grpc import StatusCode
from msgspec.structs import replace

from elbowroom.api.diskpool import Thin
from elbowroom.api.diskvolume import LINEAR, DiskVolume, DiskVolumeSpec, Layout, Transfer
from elbowroom.kube import tasks
from elbowroom.kube.errors import Failure
from elbowroom.kube.meta import ObjectMeta
from elbowroom.rpc import csi_pb2
from elbowroom.storage.agent.transfer.device import Device
from elbowroom.storage.agent.transfer.listener import Listener
from elbowroom.storage.agent.transfer.source import Source
from elbowroom.storage.agent.transfer.target import Target
from elbowroom.storage.agent.transfer.thin_metadata import ThinMetadata
from elbowroom.storage.agent.transfer.transfer_end import Shared
from elbowroom.storage.model import tags
from tests.support import agent_rig
from tests.support.agent_rig import MIB, REAL, SECRET, A, refused

rig = agent_rig.rig

THIN = Layout(thin_pool="tp")
CHUNK = 2**16


class Ends:
    """Does for the volumes a and b what the operator and the agents' reconcilers do."""

    def __init__(self, rig):
        host, self.rig = rig.machine.host, rig
        listener, slots = Listener("127.0.0.1", 0), asyncio.Semaphore(1)
        self.shared = Shared(host, rig.volumes, ThinMetadata(host), listener, slots, lambda _: None)
        self.target = self._start(Target, "b", "a")
        self.source = self._start(Source, "a", "b")

    def _start(self, kind, name, peer):
        volume = DiskVolume(metadata=ObjectMeta(name=name), spec=DiskVolumeSpec("n", "p", "vg", 0))
        return kind(self.shared, volume, Transfer("m", kind.__name__, peer))

    async def restart_source(self):
        await tasks.cancel([self.source.task])
        self.source = self._start(Source, "a", "b")

    async def until(self, reached):
        while not reached(source := self.source.status()):
            target = self.target.status()
            assert "Failed" not in (source.phase, target.phase), (source, target)
            theirs = {"peer_certificate": target.certificate, "peer_address": target.address}
            self.source.update(replace(self.source.spec, **theirs))
            self.target.update(replace(self.target.spec, peer_certificate=source.certificate))
            await asyncio.sleep(0.1 if REAL else 0.005)
        return source

    async def seal(self):
        await self.rig.volumes.lvm.retag(await self.rig.find("a"), add=[tags.SEALED + "m.1"])

    async def release(self):
        done = await self.until(lambda it: it.phase == "Done")
        lv = await self.rig.find("b")
        assert tags.value(lv.tags, tags.VERIFIED) == self.target.status().seal == "m.1"
        await self.rig.volumes.lvm.retag(lv, drop=[tags.INCOMING + "m", tags.VERIFIED + "m.1"])
        return done


@contextlib.asynccontextmanager
async def moving(rig, size, layout):
    await rig.volumes.create("vg", "b", size, "default/data", layout, move="m")
    ends = Ends(rig)
    try:
        yield ends
    finally:
        await tasks.cancel([ends.source.task, ends.target.task])


def synced(status):
    return status.phase == "Synced"


@pytest.mark.parametrize(
    ("fs_type", "source", "target"), [("ext4", LINEAR, THIN), (None, THIN, LINEAR)]
)
async def test_the_target_has_the_last_write_and_nothing_stale(rig, fs_type, source, target):
    await rig.groups.ensure_thin_pool("vg", Thin("tp", size_percent=20))
    await rig.create("a", 32 * MIB, source)
    published = await rig.use("a", fs_type)
    rig.machine.write(published, SECRET)
    await rig.leave_stale_data(A)
    async with moving(rig, 36 * MIB, target) as ends:
        await ends.until(synced)
        assert "not switched" in await refused(StatusCode.INTERNAL, rig.stage("b", fs_type))
        await ends.seal()
        assert (await ends.until(lambda it: "still in use" in it.message)).phase == "Synced"
        # A kubelet that has restarted asks again for what it has.
        await rig.use("a", fs_type)
        rig.machine.write(published, SECRET[::-1])
        await rig.unmount("a")
        for call in (rig.stage, rig.publish):
            assert "moved" in await refused(StatusCode.FAILED_PRECONDITION, call("a", fs_type))
        await ends.release()
    assert rig.machine.read(await rig.use("b", fs_type)) == SECRET[::-1]
    assert (tags.FILESYSTEM if fs_type else tags.BLOCK) in (await rig.find("b")).tags


async def replace_pod(rig, ends):
    """Act as a kubelet that has a second pod for a sealed volume, and so never unstages it."""
    published = await rig.use("a", "ext4")
    await ends.until(synced)
    await ends.seal()
    second = {
        "volume_id": "a",
        "staging_target_path": str(rig.folder / "a staged"),
        "target_path": str(rig.folder / "second published"),
        "volume_capability": {"mount": {}, "access_mode": {"mode": csi_pb2.SINGLE_NODE_WRITER}},
    }
    await refused(StatusCode.FAILED_PRECONDITION, rig.call("NodePublishVolume", **second))
    # The first pod goes on, and so does a kubelet that has restarted.
    await rig.use("a", "ext4")
    rig.machine.write(published, SECRET)
    await rig.call("NodeUnpublishVolume", volume_id="a", target_path=str(published))
    assert not (await rig.find("a")).in_use


async def test_a_pod_that_waits_for_a_sealed_volume_does_not_keep_it_open(rig):
    await rig.create("a", 32 * MIB)
    async with moving(rig, 32 * MIB, LINEAR) as ends:
        await replace_pod(rig, ends)
        await ends.release()
    assert rig.machine.read(await rig.use("b", "ext4")) == SECRET


async def test_that_pod_starts_after_a_roll_back_though_the_kubelet_does_not_stage_again(rig):
    await rig.create("a", 32 * MIB)
    async with moving(rig, 32 * MIB, LINEAR) as ends:
        await replace_pod(rig, ends)
    await rig.volumes.lvm.retag(await rig.find("a"), drop=[tags.SEALED + "m.1"])
    assert rig.machine.read(await rig.publish("a", "ext4")) == SECRET


@pytest.mark.parametrize(
    ("fs_type", "source", "target", "phase"),
    [
        ("ext4", 512, 4096, "Failed"),
        ("ext4", 4096, 512, "Synced"),
        (None, 4096, 512, "Failed"),
        (None, 4096, 4096, "Synced"),
    ],
)
async def test_a_target_whose_sectors_do_not_suit_the_volume_is_refused(
    rig, monkeypatch, fs_type, source, target, phase
):
    await rig.create("a", 32 * MIB)
    await rig.use("a", fs_type)
    with contextlib.closing(Device(rig.machine.host.device_file("/dev/vg/a"))) as device:
        assert device.sector_bytes() == 512
    sizes = {"a": source, "b": target}
    monkeypatch.setattr(Device, "sector_bytes", lambda device: sizes[device._path[-1]])
    async with moving(rig, 32 * MIB, LINEAR) as ends:
        status = await ends.until(lambda it: it.phase in ("Synced", "Failed"))
    assert (status.phase, "sector size" in status.message) == (phase, phase == "Failed")


async def test_a_restarted_copy_leaves_nothing_of_the_first_and_ends_with_a_difference(rig):
    await rig.groups.ensure_thin_pool("vg", Thin("tp", size_percent=20))
    await rig.create("a", 64 * MIB, THIN)
    published = await rig.use("a", None)
    rig.machine.write(published, SECRET)
    async with moving(rig, 64 * MIB, THIN) as ends:
        assert (await ends.until(synced)).total_bytes == 7 * CHUNK
        assert (await rig.group()).thin_pools["tp"].virtual_size == 128 * MIB
        await rig.machine.host.run("blkdiscard", "/dev/vg/a")
        rig.machine.write(published, "x" * 2 * CHUNK + "y")
        await ends.restart_source()
        assert (await ends.until(synced)).total_bytes == 3 * CHUNK
        rig.machine.write(published, "x" * 2 * CHUNK + "z")
        await ends.seal()
        await rig.unmount("a")
        # The real pool maps a chunk anew even if it is written with the same bytes.
        assert (await ends.release()).total_bytes == (6 if REAL else 4) * CHUNK
        assert list(await ends.shared.metadata.mapped(await rig.find("b"))) == [(0, 3 * CHUNK)]
    assert rig.machine.read(await rig.use("b", None)) == "x" * 2 * CHUNK + "z"
    await rig.volumes.remove(await rig.find("a"))
    assert list((await rig.volumes.lvm.report()).volumes) == ["vg/b"]


async def test_a_metadata_snapshot_is_released_only_if_it_may_be_ours(rig):
    await rig.groups.ensure_thin_pool("vg", Thin("tp", size_percent=20))
    lv, metadata = await rig.create("a-1", 8 * MIB, THIN), ThinMetadata(rig.machine.host)
    await rig.machine.host.run("dmsetup", "message", "vg-tp-tpool", "0", "reserve_metadata_snap")
    for _ in range(2):
        with pytest.raises(Failure, match=r"another program may hold.*busy"):
            await metadata.mapped(lv)
    for _ in range(2):
        metadata.may_have_left_snapshot(lv)
        assert list(await metadata.mapped(lv)) == []


if REAL:

    async def test_the_differences_cover_every_write_and_discard(rig):
        """The simulator holds only a prefix of a volume, so scattered chunks need the real pool."""
        await rig.groups.ensure_thin_pool("vg", Thin("tp", size_percent=20))
        lv, metadata = await rig.create("a", 64 * MIB, THIN), ThinMetadata(rig.machine.host)
        chance, mapped = random.Random(1), set()

        def chunks(ranges):
            return {at for start, end in ranges for at in range(start // CHUNK, end // CHUNK)}

        for _ in range(3):
            before, written = await rig.volumes.take_move_snapshot(lv), set()
            first = chance.randrange(900)
            rig.machine.sh(f"blkdiscard -o {first * CHUNK} -l {100 * CHUNK} {lv.path}")
            discarded = mapped & set(range(first, first + 100))
            with Path(lv.path).open("r+b") as device:
                for at in [0, 1022, *chance.sample(range(1020), 150)]:
                    for each in range(at, at + chance.randint(1, 2)):
                        os.pwrite(device.fileno(), b"x" * 4096, each * CHUNK)
                        written.add(each)
                os.fsync(device.fileno())
            mapped = mapped - discarded | written
            assert chunks(await metadata.changed(before, lv)) == written | discarded
            assert chunks(await metadata.mapped(lv)) == mapped

    async def test_a_volume_with_an_external_origin_counts_as_all_mapped(rig):
        await rig.groups.ensure_thin_pool("vg", Thin("tp", size_percent=20))
        await rig.lvm("lvcreate -n origin -L 8m -p r -a n -Z n vg")
        await rig.lvm("lvcreate -s -n a --thinpool tp vg/origin")
        lv = (await rig.volumes.lvm.report()).volumes["vg/a"]
        snapshot = await rig.volumes.take_move_snapshot(lv)
        assert list(await ThinMetadata(rig.machine.host).mapped(snapshot)) == [(0, 8 * MIB)]
