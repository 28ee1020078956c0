"""csi-sanity against the operator's Controller service and the agent's Node service."""

import asyncio
import contextlib
import json
import shlex
from collections import Counter

import pytest

from elbowroom.api.diskpool import DISK_POOLS, POOL_PARAMETER, TOPOLOGY_LABEL
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.kube.objects.node import NODES
from elbowroom.sandbox.processes import free_port
from tests.lab.guest import SETTINGS
from tests.storage.conftest import own, short_folder, ssd
from tests.support import commands, disks, peers
from tests.support.guest import Guest, slowly
from tests.support.waiting import eventually

__all__ = ["own", "short_folder", "ssd"]
pytestmark = [pytest.mark.peer("csi-sanity"), pytest.mark.e2e]

GUEST_SECONDS = 3600
TLS_HANDSHAKE = b"\x16"
SIDECARS_ONLY = ("--no-provisioner", "--no-resizer", "--no-capacity")
THIN = {"thin": {"pool": "tp", "overcommit": 10}}
# The specs that take a snapshot or make a clone. Only a thin volume can be copied.
COPYING = {
    "CreateVolume should create volume from an existing source snapshot",
    "CreateVolume should create volume from an existing source volume",
    "CreateSnapshot should succeed when requesting to create a snapshot with already existing name"
    " and same source volume ID",
    "CreateSnapshot should fail when requesting to create a snapshot with already existing name"
    " and different source volume ID",
    "CreateSnapshot should succeed when creating snapshot with maximum-length name",
    "DeleteSnapshot should return appropriate values (no optional values added)",
    "ListSnapshots should return snapshots that match the specified snapshot id",
    "ListSnapshots should return snapshots that match the specified source volume id",
    "ListSnapshots check the presence of new snapshots in the snapshot list",
    "ListSnapshots should return next token when a limited number of entries are requested",
}
# The other specs about snapshots and clones.
NOT_COPYING = {
    "CreateVolume should fail when the volume source snapshot is not found",
    "CreateVolume should fail when the volume source volume is not found",
    "CreateSnapshot should fail when no name is provided",
    "CreateSnapshot should fail when no source volume id is provided",
    "DeleteSnapshot should fail when no snapshot id is provided",
    "DeleteSnapshot should succeed when an invalid snapshot id is used",
    "ListSnapshots should return appropriate values (no optional values added)",
    "ListSnapshots should return empty when the specified snapshot id does not exist",
    "ListSnapshots should return empty when the specified source volume id does not exist",
}
# Why the others skip themselves.
NOT_OFFERED = {
    "ControllerPublishVolume not supported",
    "ControllerUnpublishVolume not supported",
    "Controller Publish, UnpublishVolume not supported",
    "GroupControllerService not supported",
}


def sanity(folder, mounts, controller, node, thin, access="mount"):
    """The command. It reads and writes files in `folder`."""
    (folder / "parameters").write_text(json.dumps({POOL_PARAMETER: "ssd"}))
    (folder / "mutable").write_text(json.dumps({"elbowroom.dev/read-iops": "5000"}))
    left_out = (name.replace(" ", " .*", 1).partition(" (")[0] for name in sorted(COPYING))
    return [
        str(peers.program("csi-sanity")),
        f"--csi.controllerendpoint={controller}",
        f"--csi.endpoint=unix://{node}",
        f"--csi.mountdir={mounts}/target",
        f"--csi.stagingdir={mounts}/staging",
        f"--csi.testvolumeparameters={folder}/parameters",
        f"--csi.testvolumemutableparameters={folder}/mutable",
        f"--csi.testvolumeaccesstype={access}",
        f"--csi.testvolumesize={32 * 2**20}",
        f"--csi.testvolumeexpandsize={64 * 2**20}",
        f"--ginkgo.json-report={folder}/report.json",
        "--ginkgo.no-color",
        "--ginkgo.v",
        "--ginkgo.seed=1",
        *(() if thin else (f"--ginkgo.skip={each}" for each in left_out)),
    ]


def assert_all_passed(folder, thin):
    [suite] = json.loads((folder / "report.json").read_text())
    specs = [each for each in suite["SpecReports"] if each["LeafNodeType"] == "It"]

    def names(matching):
        return {
            f"{each['ContainerHierarchyTexts'][-1].partition(' [')[0]} {each['LeafNodeText']}"
            for each in specs
            if matching(each)
        }

    def reason(spec):
        return spec.get("Failure", {}).get("Message", "")

    assert not {reason(x) for x in specs if x["State"] not in ("passed", "skipped", "pending")}
    passed = names(lambda each: each["State"] == "passed")
    assert passed & (COPYING | NOT_COPYING) == (COPYING | NOT_COPYING if thin else NOT_COPYING)
    left_out = names(lambda each: each["State"] == "skipped" and not reason(each))
    assert left_out == (set() if thin else COPYING)
    assert {reason(each) for each in specs} - {""} == NOT_OFFERED
    assert Counter(each["State"] for each in specs) == {
        "passed": 75 - len(left_out),
        "skipped": 16 + len(left_out),
        "pending": 1,
    }
    assert suite["SuiteSucceeded"]


@pytest.mark.parametrize("access", ["mount", "block"])
@pytest.mark.parametrize("thin", [False, True], ids=["thick", "thin"])
async def test_on_simulated_lvm(cluster, own, short_folder, thin, access):
    socket = short_folder / "controller.sock"
    cluster.start_operator("--parts=disks", f"--csi-socket={socket}", *SIDECARS_ONLY)
    if thin:
        await disks.make_thin(cluster, own.name)
    await cluster.until(DISK_POOLS, "ssd", lambda it: it.status.free.endswith("Gi"))
    await eventually(socket.exists, "the socket")
    command = sanity(
        short_folder, short_folder, f"unix://{socket}", own.settings.socket, thin, access
    )
    print((await commands.run(*command)).out)
    assert_all_passed(short_folder, thin)
    assert (own.volumes.keys() - {"tp"}, own.host.mounts) == (set(), {})


async def copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


@contextlib.asynccontextmanager
async def shared_port(api_port, socket):
    """A guest has one port. TLS on it goes to the API server, and gRPC to the socket."""

    async def relay(reader, writer):
        if (first := await reader.read(1)) == TLS_HANDSHAKE:
            replies, requests = await asyncio.open_connection("127.0.0.1", api_port)
        else:
            replies, requests = await asyncio.open_unix_connection(socket)
        requests.write(first)
        await asyncio.gather(copy(reader, requests), copy(replies, writer))

    port = free_port()
    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", port)):
        yield port


@pytest.mark.root
@pytest.mark.timeout(GUEST_SECONDS)
@pytest.mark.parametrize("thin", [False, True], ids=["thick", "thin"])
async def test_on_real_lvm(cluster, short_folder, tmp_path, thin):
    """csi-sanity runs beside the agent, since it looks at what is mounted."""
    share, socket = tmp_path / "share", short_folder / "controller.sock"
    share.mkdir()
    cluster.wipe_afterwards(ALL_NODE_STORAGES)
    names = {"name": "guest", "labels": {TOPOLOGY_LABEL: "guest"}}
    await cluster.create(NODES, {"metadata": names})
    flags = (f"--csi-socket={socket}", "--no-leader-elect", *SIDECARS_ONLY)
    cluster.start_operator("--parts=disks", *flags)
    async with (
        shared_port(cluster.plane.port, socket) as port,
        Guest(cluster, share, GUEST_SECONDS, port).running() as guest,
    ):

        async def has_room():
            guest.process.check()
            return (await cluster.client.get(DISK_POOLS, "ssd")).status.free.endswith("Gi")

        await guest.pool("ssd", "/dev/vd[ab]", **(THIN if thin else {}))
        await slowly(has_room, "the pool")
        command = sanity(share, "/run", f"dns:///10.0.2.100:{port}", SETTINGS.socket, thin)
        await guest.sh(f"({shlex.join(command)} || :; touch {share}/done) >{share}/out 2>&1 &")
        await slowly(
            lambda: guest.process.check() or (share / "done").exists(), "csi-sanity", GUEST_SECONDS
        )
        print((share / "out").read_text())
        assert_all_passed(share, thin)
        assert await guest.sh("lvs --noheadings -o lv_name ssd") == ("tp" if thin else "")
        assert "/dev/mapper/" not in await guest.sh("cat /proc/mounts")
