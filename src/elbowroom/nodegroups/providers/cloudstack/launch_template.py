"""Resolves the names in a group's spec into the parameters of deployVirtualMachine."""

import base64
import contextlib
from dataclasses import dataclass

from elbowroom.api.diskpool import ALL_DISK_POOLS, DISK_POOLS
from elbowroom.api.nodegroup import POOL_LABEL_PREFIX, CloudStackSpec, DataDisk, NodeGroup
from elbowroom.api.nodegroup_status import NewNode
from elbowroom.cloudstack import catalog, errors, objects
from elbowroom.cloudstack.client import CloudStackClient, Parameters
from elbowroom.kube import quantity
from elbowroom.kube.client import Client
from elbowroom.kube.errors import ConditionError, Conflict, NotFound
from elbowroom.kube.objects.node import OS_LABEL
from elbowroom.nodegroups.bootstrap import discovery, userdata
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.model.template_node import labels_of
from elbowroom.nodegroups.providers.cloudstack import new_node
from elbowroom.nodegroups.providers.cloudstack.cloud_state import Location

_FIELD = "spec.cloudstack"
_WELL_KNOWN_LABELS = {OS_LABEL: "linux"}


@dataclass(frozen=True)
class LaunchTemplate:
    parameters: Parameters
    boot: userdata.BootstrapConfig
    estimate: NewNode
    # The DiskPools that the spec names, and that do not exist yet.
    missing_pools: list[str]

    def for_node(self, name: str, token: str) -> Parameters:
        text = userdata.user_data(self.boot, name, token)
        return {**self.parameters, "userdata": base64.b64encode(text.encode()).decode()}


async def resolve(client: Client, where: Location, group: NodeGroup) -> LaunchTemplate:
    spec, nodes = group.spec.cloudstack, group.spec.node_template
    assert spec
    for problem in template.spec_problems(group):
        raise ConditionError(problem, "InvalidSpec")
    await _refuse_cks_network(where)
    cloud, zone = where.cloud, where.zone_id
    field = f"{_FIELD}.serviceOffering"
    offering = await catalog.find(
        cloud, objects.ServiceOffering, spec.service_offering, field, zoneid=zone
    )
    image = await catalog.template(cloud, zone, spec.template, f"{_FIELD}.template")
    parameters = await _parameters(where, spec, nodes.disks)
    parameters = {**parameters, "serviceofferingid": offering.id, "templateid": image.id}
    found = await discovery.discover(client)
    labels = labels_of(group)
    pools = {disk.pool: await _volume_group(client, disk.pool, labels) for disk in nodes.disks}
    volume_groups = [(pools[x.pool] or x.pool, _whole_gib_bytes(x.size)) for x in nodes.disks]
    if len(dict(volume_groups)) < len(volume_groups):
        message = "spec.nodeTemplate.disks: two pools name one volume group"
        raise ConditionError(message, "InvalidSpec")
    kubelet = spec.provider_id_prefix, labels, nodes.taints, nodes.max_pods
    boot = userdata.BootstrapConfig(found, *kubelet, volume_groups, spec.user_data)
    root = _whole_gib_bytes(spec.root_disk_size or 0)
    estimate = new_node.estimate(offering, image, nodes.max_pods, root)
    return LaunchTemplate(parameters, boot, estimate, [x for x in pools if pools[x] is None])


async def create_pools(client: Client, names: list[str]) -> None:
    """Create each DiskPool with one volume group of the same name. Change none that exists."""
    for name in names:
        selector = {"matchLabels": {POOL_LABEL_PREFIX + name: "true"}}
        spec = {"volumeGroups": [{"name": name, "nodeSelector": selector}]}
        with contextlib.suppress(Conflict):
            await client.create(DISK_POOLS, {"metadata": {"name": name}, "spec": spec})


def _whole_gib_bytes(size: quantity.Quantity) -> int:
    return quantity.whole_gib(size) * quantity.GIB


async def _parameters(where: Location, spec: CloudStackSpec, disks: list[DataDisk]) -> Parameters:
    cloud, zone = where.cloud, where.zone_id
    affinity = [
        (await catalog.find(cloud, objects.AffinityGroup, text, f"{_FIELD}.affinityGroups")).id
        for text in spec.affinity_groups
    ]
    details = [await _disk(cloud, zone, index, disk) for index, disk in enumerate(disks)]
    # An older server ignores the list, and deploys the VM with no data disk.
    if len(details) > 1 and (server := await cloud.capabilities()).is_older_than(4, 21):
        raise ConditionError(
            "spec.nodeTemplate.disks: more than one disk needs CloudStack 4.21 or newer, and this"
            f" is {server.version}",
            "Unsupported",
        )
    # CloudStack keeps device 3 for the CD drive.
    numbered = [each | {"deviceid": n + (n >= 3)} for n, each in enumerate(details, 1)]
    return {
        "zoneid": zone,
        "networkids": where.network.id,
        "keypair": spec.ssh_key_pair,
        "affinitygroupids": affinity,
        "rootdisksize": spec.root_disk_size and quantity.whole_gib(spec.root_disk_size),
        **(details[0] if len(details) == 1 else {"datadisksdetails": numbered}),
    }


async def _disk(
    cloud: CloudStackClient, zone: str, index: int, disk: DataDisk
) -> dict[str, object]:
    field = f"spec.nodeTemplate.disks[{index}]"
    name = disk.disk_offering
    offering = await catalog.find(
        cloud, objects.DiskOffering, name, f"{field}.diskOffering", zoneid=zone
    )
    size = quantity.whole_gib(disk.size)
    if not offering.iscustomized and offering.disksize != size:
        message = f"{field}.size: offering {offering.name} has the fixed size {offering.disksize}Gi"
        raise ConditionError(message, "InvalidSpec")
    return {"diskofferingid": offering.id, "size": size if offering.iscustomized else None}


async def _volume_group(client: Client, name: str, labels: dict[str, str]) -> str | None:
    """Return the volume group that the DiskPool expects on these nodes, or None if it is absent."""
    try:
        pool = await client.find(DISK_POOLS, name)
        if pool is None:
            # Only a list tells a missing object from a missing CRD.
            await client.list(ALL_DISK_POOLS)
            return None
    except NotFound:
        message = "spec.nodeTemplate.disks: DiskPool is not installed: apply `elbowroom crds`"
        raise ConditionError(message, "NoDiskPool") from None
    for each in pool.spec.volume_groups:
        if each.node_selector is None or each.node_selector.matches(_WELL_KNOWN_LABELS | labels):
            return each.name
    raise ConditionError(
        f"no entry of DiskPool {name} selects this group's nodes: add one for the label"
        f" {POOL_LABEL_PREFIX}{name}=true",
        "NoDiskPool",
    )


async def _refuse_cks_network(where: Location) -> None:
    if not where.network.behind_nat:
        return
    try:
        clusters = await where.cloud.all(objects.KubernetesCluster, listall=True)
    except errors.Unsupported:
        # CKS is off, or this role may not list its clusters.
        return
    for cluster in clusters:
        if cluster.networkid == where.network.id and cluster.clustertype != "ExternalManaged":
            raise ConditionError(
                f"{_FIELD}.network: CKS cluster {cluster.name} uses it, and would delete our SSH"
                " rules when it scales: use another network, or spec.cks",
                "NetworkUsedByCks",
            )
