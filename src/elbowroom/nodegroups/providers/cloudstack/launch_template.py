"""Resolves a group's names into what a deploy needs."""

import base64
from dataclasses import dataclass

from elbowroom.api.diskpool import DISK_POOLS
from elbowroom.api.nodegroup import POOL_LABEL_PREFIX, CloudStackSpec, DataDisk, NodeGroup
from elbowroom.api.nodegroup_status import NewNode
from elbowroom.cloudstack import catalog, errors
from elbowroom.cloudstack.client import CloudStackClient, Parameters
from elbowroom.cloudstack.objects import (
    AffinityGroup,
    DiskOffering,
    KubernetesCluster,
    ServiceOffering,
)
from elbowroom.kube import quantity
from elbowroom.kube.client import Client
from elbowroom.kube.errors import ConditionError, Conflict, NotFound
from elbowroom.nodegroups.bootstrap import discovery, userdata
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.model.template_node import labels_of
from elbowroom.nodegroups.providers.cloudstack import new_node
from elbowroom.nodegroups.providers.cloudstack.cloud_state import Location

_FIELD = "spec.cloudstack"
_WELL_KNOWN_LABELS = {"kubernetes.io/os": "linux"}


@dataclass(frozen=True)
class LaunchTemplate:
    parameters: Parameters
    boot: userdata.BootstrapConfig
    estimate: NewNode

    def for_node(self, name: str, token: str) -> Parameters:
        text = userdata.user_data(self.boot, name, token)
        return {**self.parameters, "userdata": base64.b64encode(text.encode()).decode()}


async def draw(client: Client, site: Location, group: NodeGroup) -> LaunchTemplate:
    """Also makes the DiskPools that are missing."""
    spec, nodes = group.spec.cloudstack, group.spec.node_template
    assert spec
    for problem in template.problems(group):
        raise ConditionError(problem, "InvalidSpec")
    await _keep_off_cks(site)
    cloud, zone = site.cloud, site.zone_id
    offering = await catalog.find(
        cloud, ServiceOffering, spec.service_offering, f"{_FIELD}.serviceOffering", zoneid=zone
    )
    image = await catalog.template(cloud, zone, spec.template, f"{_FIELD}.template")
    parameters = await _parameters(site, spec, nodes.disks)
    parameters = {**parameters, "serviceofferingid": offering.id, "templateid": image.id}
    found = await discovery.discover(client)
    labels = labels_of(group)
    volume_groups = [
        (await _volume_group(client, disk, labels), quantity.whole_gib(disk.size) * quantity.GIB)
        for disk in nodes.disks
    ]
    if len(dict(volume_groups)) < len(volume_groups):
        raise ConditionError(
            "spec.nodeTemplate.disks: two pools name one volume group", "InvalidSpec"
        )
    boot = userdata.BootstrapConfig(
        found,
        spec.provider_id_prefix,
        labels,
        nodes.taints,
        nodes.max_pods,
        volume_groups,
        spec.user_data,
    )
    root = quantity.whole_gib(spec.root_disk_size or 0) * quantity.GIB
    return LaunchTemplate(
        parameters, boot, new_node.estimate(offering, image, nodes.max_pods, root)
    )


async def _parameters(site: Location, spec: CloudStackSpec, disks: list[DataDisk]) -> Parameters:
    cloud, zone = site.cloud, site.zone_id
    affinity = [
        (await catalog.find(cloud, AffinityGroup, text, f"{_FIELD}.affinityGroups")).id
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
        "networkids": site.network.id,
        "keypair": spec.ssh_key_pair,
        "affinitygroupids": affinity,
        "rootdisksize": spec.root_disk_size and quantity.whole_gib(spec.root_disk_size),
        **(details[0] if len(details) == 1 else {"datadisksdetails": numbered}),
    }


async def _disk(
    cloud: CloudStackClient, zone_id: str, index: int, disk: DataDisk
) -> dict[str, object]:
    field = f"spec.nodeTemplate.disks[{index}]"
    offering = await catalog.find(
        cloud, DiskOffering, disk.disk_offering, f"{field}.diskOffering", zoneid=zone_id
    )
    size = quantity.whole_gib(disk.size)
    if not offering.iscustomized and offering.disksize != size:
        message = f"{field}.size: offering {offering.name} has the fixed size {offering.disksize}Gi"
        raise ConditionError(message, "InvalidSpec")
    return {"diskofferingid": offering.id, "size": size if offering.iscustomized else None}


async def _volume_group(client: Client, disk: DataDisk, labels: dict[str, str]) -> str:
    """The name that the pool expects on these nodes. A pool that exists is never changed."""
    pool = await client.find(DISK_POOLS, disk.pool)
    if pool is None:
        selector = {"matchLabels": {POOL_LABEL_PREFIX + disk.pool: "true"}}
        spec = {"volumeGroups": [{"name": disk.pool, "nodeSelector": selector}]}
        try:
            pool = await client.create(DISK_POOLS, {"metadata": {"name": disk.pool}, "spec": spec})
        except Conflict:
            pool = await client.get(DISK_POOLS, disk.pool)
        except NotFound:
            message = "spec.nodeTemplate.disks: DiskPool is not installed: apply `elbowroom crds`"
            raise ConditionError(message, "NoDiskPool") from None
    for each in pool.spec.volume_groups:
        if each.node_selector is None or each.node_selector.matches(_WELL_KNOWN_LABELS | labels):
            return each.name
    raise ConditionError(
        f"no entry of DiskPool {disk.pool} selects this group's nodes: add one for the label"
        f" {POOL_LABEL_PREFIX}{disk.pool}=true",
        "NoDiskPool",
    )


async def _keep_off_cks(site: Location) -> None:
    if not site.network.behind_nat:
        return
    try:
        clusters = await site.cloud.all(KubernetesCluster, listall=True)
    except errors.Unsupported:
        # CKS is off, or this role may not ask about it.
        return
    for cluster in clusters:
        if cluster.networkid == site.network.id and cluster.clustertype != "ExternalManaged":
            raise ConditionError(
                f"{_FIELD}.network: CKS cluster {cluster.name} uses it, and would delete our SSH"
                " rules when it scales: use another network, or spec.cks",
                "NetworkUsedByCks",
            )
