"""Minimal stand-ins for the snapshot controller and TopoLVM: their kinds, and what they write."""

import uuid

from elbowroom.api.diskpool import DRIVER
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS, VOLUME_SNAPSHOTS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES
from elbowroom.kube.resource import Query
from elbowroom.storage.admin import topolvm
from elbowroom.storage.controllers import snapshots
from tests.support import disks

TOPOLVM = "topolvm.io"
LOGICAL_VOLUMES = topolvm.logical_volumes(TOPOLVM)


def _crd(resource):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "metadata": {
            "name": f"{resource.plural}.{resource.group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": resource.group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        },
    }


async def install(cluster):
    kinds = (VOLUME_SNAPSHOTS, SNAPSHOT_CONTENTS, LOGICAL_VOLUMES)
    await cluster.plane.install(cluster.client, map(_crd, kinds))
    cluster.wipe_afterwards(*map(Query, kinds))


async def create_snapshot(cluster, name, source, policy="Delete"):
    """Create a VolumeSnapshot and its content, both called `name`."""
    client, names = cluster.client, {"name": name, "namespace": "default"}
    snapshot = await client.create(VOLUME_SNAPSHOTS, {"metadata": names})
    spec = {"driver": DRIVER, "deletionPolicy": policy, "source": source}
    spec["volumeSnapshotRef"] = names | {"uid": snapshot.uid}
    await client.create(SNAPSHOT_CONTENTS, {"metadata": {"name": name}, "spec": spec})
    status = {"status": {"boundVolumeSnapshotContentName": name}}
    await client.patch(VOLUME_SNAPSHOTS, snapshot, status, subresource="status")


async def snapshot_of(cluster, name, volume, policy="Delete"):
    """Take a snapshot, and return its handle once it is ready."""
    await create_snapshot(cluster, name, {"volumeHandle": volume}, policy)
    content = await cluster.until(SNAPSHOT_CONTENTS, name, lambda x: x.status.ready_to_use)
    return content.status.snapshot_handle


async def delete_snapshot(cluster, name):
    content = await cluster.client.get(SNAPSHOT_CONTENTS, name)
    released = {"metadata": {"annotations": {snapshots.BEING_DELETED: "yes"}}}
    await cluster.client.patch(SNAPSHOT_CONTENTS, content, released)
    await cluster.client.delete(SNAPSHOT_CONTENTS, content)
    await cluster.until_gone(SNAPSHOT_CONTENTS, name)


def from_snapshot(name):
    return {"apiGroup": SNAPSHOT_CONTENTS.group, "kind": "VolumeSnapshot", "name": name}


def topolvm_class(name):
    where = {"matchLabelExpressions": [{"key": "topology.topolvm.io/node", "values": ["a"]}]}
    parameters = {"topolvm.io/device-class": "ssd", "csi.storage.k8s.io/fstype": "ext4"}
    fields = {"provisioner": TOPOLVM, "parameters": parameters, "allowedTopologies": [where]}
    return disks.storage_class(name, **fields)


async def topolvm_volume(cluster, node, claim_name, size, storage_class):
    """Create a bound PVC of TopoLVM. Return the names of its PV and of its LV."""
    client, name = cluster.client, f"pvc-{uuid.uuid4()}"
    names = {"name": name, "finalizers": ["topolvm.io/logicalvolume"]}
    spec = {"name": name, "nodeName": node, "size": size, "deviceClass": "ssd"}
    logical_volume = await client.create(LOGICAL_VOLUMES, {"metadata": names, "spec": spec})
    status = {"status": {"volumeID": logical_volume.uid}}
    await client.patch(LOGICAL_VOLUMES, logical_volume, status, subresource="status")
    claim = await client.create(CLAIMS, disks.claim(claim_name, size, storage_class))
    here = {"key": "topology.topolvm.io/node", "operator": "In", "values": [node]}
    volume = {
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": TOPOLVM}},
        "spec": {
            "capacity": {"storage": size},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": storage_class,
            "persistentVolumeReclaimPolicy": "Delete",
            "mountOptions": ["noatime"],
            "claimRef": {"namespace": "default", "name": claim_name, "uid": claim.uid},
            "csi": {"driver": TOPOLVM, "volumeHandle": logical_volume.uid, "fsType": "ext4"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        },
    }
    await client.create(PERSISTENT_VOLUMES, volume)
    await disks.bound(cluster, claim_name)
    return name, logical_volume.uid
