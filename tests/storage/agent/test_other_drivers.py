"""`devices` leaves another driver's empty disk alone."""

import pytest

from elbowroom.api.diskpool import DISK_POOLS
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES, VOLUME_ATTACHMENTS
from elbowroom.kube.resource import Query
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.sandbox.disks.state import SimulatedDisk
from elbowroom.storage.agent.block_devices import BlockDevice
from elbowroom.storage.agent.other_drivers import (
    OtherVolume,
    OtherVolumes,
    skip_reason,
)
from tests.support.disks import GIB, OwnAgent

ID = "/dev/disk/by-id"
NONE, UNKNOWN = OtherVolumes(), OtherVolumes(unknown="no access")
ATTACHED = OtherVolumes([OtherVolume("volume x", "vol-0123456789abcdef0")])
UUID = OtherVolumes([OtherVolume("volume x", "6b1c2d3e-4f50-4a6b-8c7d-9e0f1a2b3c4d")])
EBS = {"model": "Amazon Elastic Block Store", "serial": "vol0aaaaaaaaaaaaaaaa"}
LOCAL = {"model": "SAMSUNG MZQL2-00A07", "serial": "S64FNE0R"}
TAKEN, BROAD, THEIRS = "", "it may belong to another storage driver", "it is volume x"


@pytest.mark.parametrize(
    ("fields", "pattern", "others", "expected"),
    [
        (EBS, f"{ID}/nvme-*", NONE, TAKEN),
        (EBS, f"{ID}/nvme-*", ATTACHED, BROAD),
        (EBS, f"{ID}/nvme-*", UNKNOWN, BROAD),
        (EBS, "/dev/nvme1n1", ATTACHED, BROAD),
        (EBS, f"{ID}/nvme-Amazon_Elastic_Block_Store_*", ATTACHED, BROAD),
        (EBS, f"{ID}/nvme-Amazon_Elastic_Block_Store_vol0aaaaaaaaaaaaaaaa", ATTACHED, TAKEN),
        (EBS, None, ATTACHED, TAKEN),
        (EBS | {"serial": "vol0123456789abcdef0"}, f"{ID}/exact", ATTACHED, THEIRS),
        ({"serial": "6b1c2d3e4f504a6b8c7d"}, None, UUID, THEIRS),
        (LOCAL, f"{ID}/nvme-*", ATTACHED, BROAD),
        (LOCAL, f"{ID}/nvme-SAMSUNG_MZQL2-00A07_*", ATTACHED, TAKEN),
        ({}, f"{ID}/virtio-*", ATTACHED, BROAD),
        ({"model": "VBOX HARDDISK"}, f"{ID}/ata-VBOX_HARDDISK_*", ATTACHED, BROAD),
        ({"model": "VDISK"}, f"{ID}/scsi-SNUTANIX_VDISK_*", ATTACHED, BROAD),
        (LOCAL | {"tran": "iscsi"}, f"{ID}/scsi-SAMSUNG_MZQL2-00A07_*", NONE, BROAD),
        ({"type": "mpath"}, "/dev/mapper/*", NONE, BROAD),
        ({"type": "mpath"}, f"{ID}/dm-uuid-mpath-3600a", NONE, TAKEN),
        ({"subsystems": "block:nvme-subsystem"}, "/dev/nvme*", NONE, BROAD),
    ],
)
def test_a_disk_is_taken_only_if_it_cannot_be_anothers(fields, pattern, others, expected):
    usual = {"name": "d", "type": "disk", "size": GIB, "ro": False, "subsystems": "block:nvme:pci"}
    reason = skip_reason(BlockDevice(**usual | fields), pattern, others, SimulatedHost({}))
    assert reason.partition(",")[0] == expected


async def test_the_agent_reads_attachments_and_local_volumes(cluster, short_folder):
    for resource in (NODE_STORAGES, DISK_POOLS, VOLUME_ATTACHMENTS, PERSISTENT_VOLUMES):
        cluster.wipe_afterwards(Query(resource))
    own = OwnAgent(cluster, short_folder)
    await own.register()
    own.host.lvm.loose |= {x: SimulatedDisk(GIB) for x in ("/dev/vdc", "/dev/vdd", f"{ID}/ours")}
    own.host.lvm.loose["/dev/vdb"] = SimulatedDisk(GIB, serial="0123456789")
    here = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [own.name]}]}]
    sources = {
        "cloud": {"csi": {"driver": "cloud.example", "volumeHandle": "vol-0123456789"}},
        "static": {
            "local": {"path": "/dev/vdc"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": here}},
        },
    }
    for name, source in sources.items():
        spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]} | source
        await cluster.create(PERSISTENT_VOLUMES, {"metadata": {"name": name}, "spec": spec})
    spec = {"attacher": "cloud.example", "nodeName": own.name}
    spec["source"] = {"persistentVolumeName": "cloud"}
    await cluster.create(VOLUME_ATTACHMENTS, {"metadata": {"name": "a"}, "spec": spec})
    group = {"name": "new", "nodeSelector": {}, "devices": {"paths": ["/dev/*", f"{ID}/ours"]}}
    await cluster.create(DISK_POOLS, {"metadata": {"name": "p"}, "spec": {"volumeGroups": [group]}})
    own.start()
    try:
        found = await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.skipped_disks)
    finally:
        await own.kill()
    reasons = {each.path: each.reason for each in found.status.skipped_disks}
    assert reasons["/dev/vdb"] == "it is PersistentVolume cloud of cloud.example"
    assert reasons["/dev/vdc"] == "it is the local PersistentVolume static"
    assert "since this node has PersistentVolume cloud of cloud.example" in reasons["/dev/vdd"]
    assert list(own.host.lvm.groups["new"].disks) == [f"{ID}/ours"]
