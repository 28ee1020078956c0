"""Volumes that the real TopoLVM made on real LVM are adopted and given back, with their data.

lvmd, topolvm-node and our agent run in a guest, and all else on the host. The test makes the
kubelet's calls.
"""

import json

import pytest

from elbowroom.api.diskpool import DRIVER, POOL_PARAMETER
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube import yamltext
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from elbowroom.rpc import csi_pb2, services
from tests.support import cluster as cluster_kit
from tests.support import disks, topolvm
from tests.support.foreign_kinds import LOGICAL_VOLUMES, TOPOLVM
from tests.support.guest import SLOWLY, Guest, slowly
from tests.support.topolvm import kubectl, storage_class

SECONDS = 3600
pytestmark = [pytest.mark.root, pytest.mark.peer(*topolvm.PEERS), pytest.mark.timeout(SECONDS)]
MIB = 2**20
SOCKET = "/run/topolvm/csi.sock"
ADOPT = ("adopt", "--from=topolvm", "--node=guest")

THIN = {"type": "thin", "thin-pool": {"name": "pool", "overprovision-ratio": 5.0}}
VALUES = {
    "lvmd": {
        "deviceClasses": [
            {"name": "ssd", "volume-group": "vg", "spare-gb": 0},
            {"name": "thin", "volume-group": "vg", "spare-gb": 0, "default": True} | THIN,
        ],
        "lvcreateOptionClasses": [{"name": "mirror", "options": ["--type=raid1"]}],
    },
    "storageClasses": [
        storage_class("thick", device_class="ssd"),
        storage_class("mirror", "ext4", device_class="ssd", lvcreate_option_class="mirror"),
        storage_class("thin", "xfs"),
    ],
}
# Each claim's size, class and mode.
VOLUMES = {
    "thick-ext4": ("32Mi", "thick", "Filesystem"),
    "thick-block": ("10Mi", "thick", "Block"),
    "mirror-ext4": ("32Mi", "mirror", "Filesystem"),
    "thin-xfs": ("300Mi", "thin", "Filesystem"),
    "thin-block": ("8Mi", "thin", "Block"),
}


class Node:
    def __init__(self, cluster, guest, peer):
        self.cluster, self.guest, self.peer = cluster, guest, peer

    async def start_lvmd(self):
        config = await self.peer.lvmd_config() | {"lvm-command-prefix": ["/sbin/lvm"]}
        (self.guest.folder / "lvmd.yaml").write_text(json.dumps(config))
        await self.guest.sh(f"""mkdir /run/topolvm /run/pods; cd {self.guest.folder}
            vgcreate vg /dev/vda /dev/vdb; lvcreate -L 400m -T vg/pool
            {self.peer.program} lvmd --config=lvmd.yaml --metrics-bind-address= >lvmd.log 2>&1 &
            until [ -S {config["socket-name"]} ]; do kill -0 $!; sleep 1; done""")

    async def start_plugin(self):
        await self.guest.sh(f"""cd {self.guest.folder}; rm -f {SOCKET}
            KUBECONFIG=kubeconfig {self.peer.program} topolvm-node --nodename=guest \
                --csi-socket={SOCKET} --metrics-bind-address=0 >>topolvm-node.log 2>&1 &
            echo $! >/run/topolvm/pid; until [ -S {SOCKET} ]; do kill -0 $!; sleep 1; done""")
        await self.peer.register("guest")

    async def stop_plugin(self):
        await topolvm.remove_plugin_pod(self.cluster, "guest")
        await self.guest.sh("kill -9 $(cat /run/topolvm/pid)")
        await self.peer.deregister("guest")

    async def claim(self, name, size, class_name, mode, **spec):
        await self.cluster.create(
            CLAIMS, disks.claim(name, size, class_name, volumeMode=mode, **spec)
        )
        await self.cluster.create(PODS, disks.pod(name, name))

    async def volume(self, claim):
        name = await disks.bound(self.cluster, claim)
        return await self.cluster.client.get(PERSISTENT_VOLUMES, name)

    async def publish(self, claim, driver):
        spec = (await self.volume(claim)).spec
        assert spec.csi.driver == driver
        mount = {"mount": {"fs_type": spec.csi.fs_type}}
        access = {"block": {}} if spec.volume_mode == "Block" else mount
        capability = access | {"access_mode": {"mode": csi_pb2.SINGLE_NODE_WRITER}}
        fields = {"volume_id": spec.csi.volume_handle, "volume_capability": capability}
        if driver == DRIVER:
            fields["staging_target_path"] = f"/run/staging/{claim}"
            context = spec.csi.volume_attributes
            await self.guest.call("NodeStageVolume", volume_context=context, **fields)
        socket = SOCKET if driver == TOPOLVM else None
        await self.guest.call("NodePublishVolume", socket, target_path=_path(claim), **fields)

    async def unpublish(self, claim):
        csi = (await self.volume(claim)).spec.csi
        socket, handle = SOCKET if csi.driver == TOPOLVM else None, {"volume_id": csi.volume_handle}
        await self.guest.call("NodeUnpublishVolume", socket, target_path=_path(claim), **handle)
        if csi.driver == DRIVER:
            staging = f"/run/staging/{claim}"
            await self.guest.call("NodeUnstageVolume", staging_target_path=staging, **handle)

    async def write(self, claim):
        """New random bytes. Gives their checksum, which is not read back from the volume."""
        summed = await self.guest.sh(f"""head -c {2 * MIB} /dev/urandom >/run/bytes
            dd if=/run/bytes of={_data(claim)} bs=1M conv=fsync; sha256sum /run/bytes""")
        return summed.split()[0]

    async def read(self, claim):
        """Past the page cache."""
        summed = await self.guest.sh(f"""
            dd if={_data(claim)} of=/run/bytes bs=1M count=2 iflag=direct; sha256sum /run/bytes""")
        return summed.split()[0]

    async def read_all(self, claims, driver):
        for claim in claims:
            await self.publish(claim, driver)
        return {claim: await self.read(claim) for claim in claims}

    async def mebibytes(self, claim):
        if claim.endswith("block"):
            return int(await self.guest.sh(f"blockdev --getsize64 {_path(claim)}")) // MIB
        return int(await self.guest.sh(f"df -m --output=size {_path(claim)} | tail -1"))


def _path(claim):
    return f"/run/pods/{claim}"


def _data(claim):
    return _path(claim) if claim.endswith("block") else f"{_path(claim)}/data"


@pytest.fixture
async def node(whole_plane, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_kit, "eventually", slowly)
    (tmp_path / "share").mkdir()
    await topolvm.add_node(cluster, "guest", 1)
    async with (
        Guest(cluster, tmp_path / "share", SECONDS).running(with_agent=False) as guest,
        topolvm.installed(whole_plane, cluster.client, VALUES) as peer,
    ):
        node = Node(cluster, guest, peer)
        await node.start_lvmd()
        await node.start_plugin()
        yield node


async def test_volumes_are_adopted_and_given_back(cluster, node):
    checksums = await topolvm_makes_volumes(node)
    before = {claim: (await node.volume(claim)).spec for claim in checksums}
    classes = await parameters_of_classes(cluster)

    await elbowroom_is_set_up_beside_it(node, {x.csi.volume_handle for x in before.values()})
    await topolvm.drain(cluster, "guest")
    for claim in checksums:
        await node.unpublish(claim)
    await node.stop_plugin()
    await node.guest.succeeds(*ADOPT)
    await kubectl(cluster, "uncordon", "guest")
    pools = {name: x[POOL_PARAMETER] for name, x in (await parameters_of_classes(cluster)).items()}
    assert pools == {"thick": "ssd", "mirror": "ssd-mirror", "thin": "thin"}
    assert await node.read_all(checksums, DRIVER) == checksums

    for claim in ("thick-block", "thin-xfs"):
        checksums[claim] = await node.write(claim)
    grown = await cluster.client.get(CLAIMS, "thick-ext4", "default")
    await cluster.client.patch(CLAIMS, grown, disks.request("64Mi"))
    await cluster.until(
        PERSISTENT_VOLUMES, grown.spec.volume_name, lambda x: x.capacity == 64 * MIB
    )
    before["thick-ext4"].capacity["storage"] = "64Mi"

    for claim in checksums:
        await node.unpublish(claim)
    await node.guest.succeeds(*ADOPT, "--undo")
    await node.start_plugin()
    assert {claim: (await node.volume(claim)).spec for claim in checksums} == before
    assert await parameters_of_classes(cluster) == classes
    assert await node.guest.sh("lvs --noheadings -o lv_tags vg -S 'lv_name != pool'") == ""
    assert await node.read_all(checksums, TOPOLVM) == checksums
    assert await node.mebibytes("thick-ext4") > 50

    for claim, mebibytes in (("thick-ext4", 128), ("thin-block", 16)):
        await topolvm_expands(node, claim, mebibytes)
        assert await node.read(claim) == checksums[claim]
    await topolvm_deletes(node, checksums)


async def parameters_of_classes(cluster):
    return {each.name: each.parameters for each in await cluster.all(STORAGE_CLASSES)}


async def topolvm_makes_volumes(node):
    checksums = {}
    for claim, what in VOLUMES.items():
        await node.claim(claim, *what)
    for claim in VOLUMES:
        await disks.node_running(node.cluster, claim)
    for claim in VOLUMES:
        await node.publish(claim, TOPOLVM)
        checksums[claim] = await node.write(claim)
    source = {"kind": CLAIMS.kind, "name": "thin-xfs"}
    await node.claim("clone-xfs", *VOLUMES["thin-xfs"], dataSource=source)
    await node.publish("clone-xfs", TOPOLVM)
    assert await node.read("clone-xfs") == checksums["thin-xfs"]
    return checksums | {"clone-xfs": await node.write("clone-xfs")}


async def elbowroom_is_set_up_beside_it(node, handles):
    """With the DiskPools that `import` makes of what the chart installed."""
    cluster = node.cluster
    node.guest.start_agent(rescan_seconds=SLOWLY)
    cluster.start_operator(
        "--parts=disks", "--no-leader-elect", f"--agent-timeout-seconds={SLOWLY}"
    )
    theirs = await kubectl(cluster, "get", "cm,ds,sc", "-n", topolvm.NAMESPACE, "-o", "yaml")
    imported = await cluster.elbowroom("import", "topolvm", "--from", "-", stdin=theirs)
    print(imported.out, imported.err)
    pools = [x for x in yamltext.load_all(imported.out) if x["kind"] == "DiskPool"]
    await kubectl(cluster, "apply", "-f-", stdin=yamltext.dump_all(pools))
    await cluster.until(
        NODE_STORAGES, "guest", lambda it: handles <= {x.name for x in it.status.unmanaged}
    )
    plan = await cluster.elbowroom("disks", "adopt", "--from=topolvm", "--dry-run")
    print(plan.out, plan.err)
    lines = plan.out.splitlines()
    assert (plan.code, sum(line.startswith("adopt pvc-") for line in lines)) == (1, len(handles))
    assert f"TopoLVM runs on node guest (pod {topolvm.NAMESPACE}/topolvm-node-" in plan.out


async def topolvm_expands(node, claim, mebibytes):
    """With the calls of csi-resizer and of the kubelet."""
    handle = (await node.volume(claim)).spec.csi.volume_handle
    fields = {"volume_id": handle, "capacity_range": {"required_bytes": mebibytes * MIB}}
    async with services.calling(node.peer.controller_socket, csi_pb2, "Controller") as call:
        assert (await call("ControllerExpandVolume", **fields)).capacity_bytes == mebibytes * MIB
    if not claim.endswith("block"):
        await node.guest.call("NodeExpandVolume", SOCKET, volume_path=_path(claim), **fields)
    assert await node.mebibytes(claim) > 0.8 * mebibytes


async def topolvm_deletes(node, claims):
    cluster = node.cluster
    for claim in claims:
        await node.unpublish(claim)
    await kubectl(cluster, "delete", "pvc", "--all")
    for volume in await cluster.all(PERSISTENT_VOLUMES):
        await cluster.until_gone(PERSISTENT_VOLUMES, volume.name)
    assert await cluster.all(LOGICAL_VOLUMES) == []
    assert await node.guest.sh("lvs --noheadings -o lv_name vg") == "pool"
