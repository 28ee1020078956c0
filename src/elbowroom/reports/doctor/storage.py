"""Checks StorageClasses, CSIDrivers, DiskPools and the nodes' disks."""

from elbowroom.api.diskpool import ALL_DISK_POOLS, DRIVER, TOPOLVM_DRIVERS
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.api.nodestorage import ALL_NODE_STORAGES, NodeStorage
from elbowroom.cluster import wording
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.storage import ALL_DRIVERS, ALL_PERSISTENT_VOLUMES, ALL_STORAGE_CLASSES
from elbowroom.reports.doctor.check import CheckContext, Results, check, not_ready
from elbowroom.reports.doctor.finding import error, named, warning
from elbowroom.storage.model import thin, volume_requests
from elbowroom.storage.model.capacity_segments import ALL_CAPACITIES
from elbowroom.storage.model.pools import pool_of

# Provisioners whose volumes can be used on one node only.
_LOCAL_PROVISIONERS = (
    DRIVER,
    *TOPOLVM_DRIVERS,
    "rancher.io/local-path",
    "openebs.io/local",
    "local.csi.openebs.io",
    "zfs.csi.openebs.io",
)


@check("StorageClasses", ALL_STORAGE_CLASSES, ALL_DISK_POOLS, ALL_PERSISTENT_VOLUMES)
def classes(ctx: CheckContext) -> Results:
    pools = {pool.name for pool in ctx.snapshot[ALL_DISK_POOLS]}
    volumes = ctx.snapshot[ALL_PERSISTENT_VOLUMES]
    pinned = {volume.spec.storage_class_name for volume in volumes if volume.spec.local}
    for each in ctx.snapshot[ALL_STORAGE_CLASSES]:
        name = named("StorageClass", each)
        local = each.provisioner in _LOCAL_PROVISIONERS or each.name in pinned
        if local and not each.waits_for_pod:
            yield warning(
                "class-binds-at-once",
                name,
                "it ties each volume to a node before the scheduler has seen the pod,"
                " which may not fit there",
                "delete the class, and recreate it with volumeBindingMode: WaitForFirstConsumer;"
                " its volumes stay as they are",
            )
        if each.provisioner != DRIVER:
            continue
        try:
            pool = volume_requests.parameters_of(each.parameters).pool
        except BadInput as problem:
            fix = "delete the class and recreate it, since parameters cannot be edited"
            yield error("class-invalid", name, f"it provisions no volume: {problem}", fix)
            continue
        if pool not in pools and ctx.snapshot.is_complete(ALL_DISK_POOLS):
            message = f"it provisions no volume, because there is no DiskPool {pool}"
            yield error("class-without-pool", name, message, "add that DiskPool")


@check("CSI drivers", ALL_DRIVERS, ALL_STORAGE_CLASSES, ALL_CAPACITIES)
def drivers(ctx: CheckContext) -> Results:
    snapshot = ctx.snapshot
    specs = {driver.name: driver.spec for driver in snapshot[ALL_DRIVERS]}
    if (ours := specs.pop(DRIVER, None)) and (ours.attach_required or not ours.storage_capacity):
        yield error(
            "driver-misconfigured",
            f"CSIDriver/{DRIVER}",
            "without attachRequired: false pods wait for an attacher that does not exist, and"
            " without storageCapacity: true the scheduler ignores free disk",
            "delete it: the operator recreates it correctly",
        )
    published = {each.storage_class_name for each in snapshot[ALL_CAPACITIES]}
    for each in snapshot[ALL_STORAGE_CLASSES] if snapshot.is_complete(ALL_CAPACITIES) else ():
        spec = specs.get(each.provisioner)
        tracked = spec and spec.storage_capacity and each.waits_for_pod
        settled = ctx.has_lasted(each.metadata.creation_timestamp)
        if tracked and settled and each.name not in published:
            yield error(
                "class-without-capacity",
                named("StorageClass", each),
                f"{each.provisioner} tracks capacity but publishes none for it,"
                " so the scheduler rejects every node",
                "check the class's parameters, and that the driver's provisioner runs with"
                " --enable-capacity",
            )


@check("DiskPools", ALL_DISK_POOLS, ALL_NODE_GROUPS)
def pools(ctx: CheckContext) -> Results:
    for source in ctx.snapshot[ALL_DISK_POOLS]:
        name, ready = named("DiskPool", source), not_ready(source, source.status.conditions)
        if problem := pool_of(source).problem:
            if ctx.snapshot.is_preview(source):
                raise BadInput(f"DiskPool {source.name}: {problem}")
            yield error("pool-not-ready", name, problem, "correct that field")
        elif ready and not _awaits_a_group(ctx, source.name):
            fix = "`kubectl get nodestorages -o yaml` shows what each node's agent finds"
            yield error("pool-not-ready", name, ready.message, fix)


def _awaits_a_group(ctx: CheckContext, pool: str) -> bool:
    """Whether a NodeGroup with no Ready node yet would bring disks to the pool."""
    return any(
        disk.pool == pool and not group.status.ready_replicas
        for group in ctx.snapshot[ALL_NODE_GROUPS]
        for disk in group.spec.node_template.disks
    )


@check("the nodes' disks", ALL_NODE_STORAGES, ALL_DISK_VOLUMES)
def disks(ctx: CheckContext) -> Results:
    for storage in ctx.snapshot[ALL_NODE_STORAGES]:
        yield from _node_storage(storage)
    for volume in ctx.snapshot[ALL_DISK_VOLUMES]:
        transfer = volume.spec.transfer
        if transfer and (transfer.role == "Target" or volume.spec.removal):
            continue  # A move's unfinished copy, or the one that it has left: not the claim's data.
        claim = f" of claim {volume.spec.claim.key}" if volume.spec.claim else ""
        if volume.status.phase == "Lost":
            message = f"the logical volume{claim} is missing on node {volume.spec.node}"
            fix = "put the disk back; or delete the claim, and restore its data from a backup"
            yield error("volume-lost", named("DiskVolume", volume), message, fix)
        elif volume.status.phase == "Failed" and volume.status_is_current:
            message = f"the volume{claim} has failed on node {volume.spec.node}: {volume.message}"
            fix = "read the log of that node's agent"
            yield error("volume-failed", named("DiskVolume", volume), message, fix)


def _node_storage(storage: NodeStorage) -> Results:
    name = named("NodeStorage", storage)
    if ready := not_ready(storage, storage.status.conditions):
        message = f"the agent cannot serve the node: {ready.message}"
        yield error("agent-failing", name, message, "run `vgs` on the node, and read the log")
    if degraded := storage.degraded:
        fix = f"run `elbowroom disks replace {storage.name} OLD NEW`, unless a mirror is rebuilding"
        yield error("disk-degraded", name, degraded.message, fix)
    for group in storage.status.volume_groups:
        for full in filter(None, map(thin.near_full, group.thin_pools)):
            yield error(
                "thin-pool-near-full",
                name,
                f"in volume group {group.name}, {full}; once it is full, writes to all its"
                " volumes fail",
                "add a disk and extend the thin pool with lvextend, or delete volumes or snapshots",
            )
    if orphans := storage.status.orphans:
        yield warning(
            "orphaned-volumes",
            name,
            f"these logical volumes take space but belong to no PVC: {wording.listed(orphans)}",
            "recover each with `elbowroom disks adopt`, or remove it with lvremove",
        )
