"""Manifests of Calico's and Cilium's objects, and minimal CRDs for them."""

from elbowroom.ipam.model.calico import kinds
from elbowroom.kube.cidr import Block
from elbowroom.reports import queries
from tests.support.snapshots import calico, cilium, snapshot_of, thing

V1, V3 = "crd.projectcalico.org/v1", "projectcalico.org/v3"
CALICO = calico({"type": "calico-ipam"})
LONG_AGO = "2020-01-01T00:00:00Z"


def read(*manifests, **options):
    return snapshot_of(queries.QUERIES, *manifests, **{"live": True} | options)


def node(name, ip=None, pods=110, cpu=64, **labels):
    room = {"cpu": str(cpu), "memory": "256Gi", "pods": str(pods)}
    status = {"capacity": room, "allocatable": room}
    status["conditions"] = [{"type": "Ready", "status": "True"}]
    status["addresses"] = [{"type": "InternalIP", "address": ip}] if ip else []
    labels["kubernetes.io/hostname"] = name
    return thing("v1", "Node", name, metadata={"labels": labels}, status=status)


def pod(name, on, phase="Running", annotations=None, **spec):
    spec |= {"nodeName": on, "containers": [{"name": "main", "image": "x"}]}
    names = {"annotations": annotations or {}}
    return thing("v1", "Pod", f"default/{name}", metadata=names, spec=spec, status={"phase": phase})


def deployment(replicas, namespace="default", cpu="1m", annotations=None, **spec):
    labels = {"app": "web"}
    spec["containers"] = [{"name": "main", "image": "x", "resources": {"requests": {"cpu": cpu}}}]
    template = {"metadata": {"labels": labels, "annotations": annotations or {}}, "spec": spec}
    whole = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return thing("apps/v1", "Deployment", f"{namespace}/web", spec=whole)


def ip_pool(name, cidr, block_size=26, api=V1, metadata=None, **spec):
    spec |= {"cidr": cidr, "blockSize": block_size}
    return thing(api, "IPPool", name, metadata=metadata or {}, spec=spec)


def block(cidr, on, used, api=V1, claimed=LONG_AGO):
    """Its first `used` addresses belong to pods that are named after them."""
    size, name = Block.parse(cidr).size, cidr.translate(str.maketrans(".:/", "---"))
    owners = [
        {
            "node": on,
            "namespace": "default",
            "pod": f"{name}-{n}",
            "timestamp": "2020-01-01 00:00:00",
        }
        for n in range(used)
    ]
    spec = {
        "cidr": cidr,
        "allocations": [*range(used), *[None] * (size - used)],
        "unallocated": list(range(used, size)),
        "attributes": [{"secondary": each} for each in owners],
    }
    spec |= {"affinity": f"host:{on}"} if on else {}
    spec |= {"affinityClaimTime": claimed} if claimed else {}
    return thing(api, "IPAMBlock", name, spec=spec)


def pods_in(item):
    owners = (each["secondary"] for each in item["spec"]["attributes"])
    return [pod(each["pod"], each["node"]) for each in owners]


def ipam_config(strict=False, most=0, api=V1):
    spec = {"strictAffinity": strict, "autoAllocateBlocks": True, "maxBlocksPerHost": most}
    return thing(api, "IPAMConfig" if api == V1 else "IPAMConfiguration", "default", spec=spec)


def reservation(*cidrs, api=V1):
    return thing(api, "IPReservation", "kept", spec={"reservedCIDRs": list(cidrs)})


def cluster_pool(cidrs, mask=24, **more):
    sizes = {"cluster_pool_ipv4_cidr": cidrs, "cluster_pool_ipv4_mask_size": str(mask)}
    return cilium(ipam="cluster-pool", **sizes | more)


def cilium_node(name, *cidrs, error="", **pools):
    allocated = [{"pool": pool, "cidrs": held} for pool, held in pools.items()]
    spec = {"ipam": {"podCIDRs": list(cidrs), "pools": {"allocated": allocated}}}
    status = {"ipam": {"operator-status": {"error": error}}}
    return thing("cilium.io/v2", "CiliumNode", name, spec=spec, status=status)


def pod_ip_pool(name, cidrs, mask, **spec):
    spec["ipv4"] = {"cidrs": cidrs, "maskSize": mask}
    return thing("cilium.io/v2alpha1", "CiliumPodIPPool", name, spec=spec)


def crd(resource):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": resource.api_version.partition("/")[2], "served": True, "storage": True}
    return {
        "metadata": {"name": f"{resource.plural}.{resource.group}"},
        "spec": {
            "group": resource.group,
            "scope": "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        },
    }


def calico_crds(group=kinds.V1):
    return [crd(each.resource) for each in (*group.for_counting, group.affinities)]
