"""The real snapshot controller, with its own CRDs, and what a user gives it."""

import contextlib

from elbowroom.api.diskpool import DRIVER
from elbowroom.kube import yamltext
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects import snapshots
from elbowroom.kube.resource import Query, Resource
from elbowroom.sandbox.processes import Process
from tests.support import peers

PEERS = ("snapshot-controller", "snapshot-crds")


class UserSnapshotStatus(Struct):
    bound_volume_snapshot_content_name: str = ""
    ready_to_use: bool = False
    restore_size: str = ""
    creation_time: str = ""
    error: snapshots.ContentError | None = None


class UserSnapshot(Object):
    """A VolumeSnapshot with the status fields that its user sees."""

    status: UserSnapshotStatus | None = None


SNAPSHOTS = snapshots.VOLUME_SNAPSHOTS.viewed_as(UserSnapshot)
CLASSES = Resource(SNAPSHOTS.api_version, "VolumeSnapshotClass", "volumesnapshotclasses", Object)


@contextlib.contextmanager
def peer_running(cluster, name, *flags, kubeconfig=None, env=None):
    """Run a program of kubernetes-csi. None of them listens unless a flag says so."""
    kubeconfig = kubeconfig or cluster.plane.kubeconfig
    # csi-provisioner prefers the variable to its flag.
    env = {"KUBECONFIG": str(kubeconfig)} | (env or {})
    command = [peers.program(name), f"--kubeconfig={kubeconfig}"]
    process = Process(name, [*command, *flags], cluster.folder, env)
    process.start()
    try:
        yield process
        process.check()
    finally:
        process.kill()
        print(f"--- {name}\n{process.log.read_text()[-6000:]}")


@contextlib.asynccontextmanager
async def running(cluster):
    """Run the controller, with a VolumeSnapshotClass for each policy: `delete` and `retain`."""
    files = sorted(peers.folder("snapshot-crds").glob(f"{snapshots.SNAPSHOT_GROUP}_*.yaml"))
    crds = [crd for file in files for crd in yamltext.load_all(file.read_text())]
    assert len(crds) == 3
    await cluster.plane.install(cluster.client, crds)
    cluster.wipe_afterwards(Query(SNAPSHOTS), snapshots.ALL_SNAPSHOT_CONTENTS)
    for policy in ("Delete", "Retain"):
        fields = {"driver": DRIVER, "deletionPolicy": policy}
        await cluster.create(CLASSES, {"metadata": {"name": policy.lower()}} | fields)
    with peer_running(cluster, "snapshot-controller"):
        yield


async def create(cluster, name, claim, snapshot_class="delete"):
    source = {"persistentVolumeClaimName": claim}
    spec = {"volumeSnapshotClassName": snapshot_class, "source": source}
    await cluster.create(
        SNAPSHOTS, {"metadata": {"name": name, "namespace": "default"}, "spec": spec}
    )


async def until_status(cluster, name, holds):
    found = await cluster.until(SNAPSHOTS, name, lambda x: x.status and holds(x.status), "default")
    return found.status


async def content_when_ready(cluster, name):
    status = await until_status(cluster, name, lambda x: x.ready_to_use and not x.error)
    bound = status.bound_volume_snapshot_content_name
    return await cluster.client.get(snapshots.SNAPSHOT_CONTENTS, bound)


async def take(cluster, name, claim, snapshot_class="delete"):
    await create(cluster, name, claim, snapshot_class)
    return await content_when_ready(cluster, name)


async def delete(cluster, name):
    await cluster.client.delete(SNAPSHOTS, await cluster.client.get(SNAPSHOTS, name, "default"))
