"""Manifests of nodes and ranges, and checks on the blocks that nodes hold."""

import ipaddress
import itertools

from elbowroom.api.clustercidr import CLUSTER_CIDRS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import meta
from elbowroom.kube.objects.node import NODES

# Takes any spec, so that malformed objects reach the operator.
CLUSTER_CIDR_CRD = {
    "metadata": {
        "name": "clustercidrs.networking.x-k8s.io",
        "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
    },
    "spec": {
        "group": CLUSTER_CIDRS.group,
        "scope": "Cluster",
        "names": {"kind": CLUSTER_CIDRS.kind, "plural": CLUSTER_CIDRS.plural},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def manifest(resource, name, namespace=None, **fields):
    names = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": names, **fields}


def node(name, *cidrs, labels=None, pods=110, ip=None):
    status = {"capacity": {"pods": str(pods)}} if pods else {}
    if ip:
        status["addresses"] = [{"type": "InternalIP", "address": ip}]
    spec = {"podCIDR": cidrs[0], "podCIDRs": list(cidrs)} if cidrs else {}
    made = manifest(NODES, name, spec=spec, status=status)
    made["metadata"]["labels"] = labels or {}
    return made


def pod_range(name, *family_ranges, labels=None, **spec):
    """Each family's range is `CIDR`, or `CIDR by MASK`."""
    for text in family_ranges:
        cidr, _, mask = text.partition(" by ")
        family = "ipv6" if ":" in cidr else "ipv4"
        spec[family] = {"cidr": cidr} | ({"nodeMaskSize": int(mask)} if mask else {})
    if labels:
        spec["nodeSelector"] = {"matchLabels": labels}
    return manifest(POD_RANGES, name, spec=spec)


def cluster_cidr(name, host_bits, *terms, **spec):
    """Each term maps a label to the one value that it must have."""
    if terms:
        spec["nodeSelector"] = {
            "nodeSelectorTerms": [
                {
                    "matchExpressions": [
                        {"key": k, "operator": "In", "values": [v]} for k, v in t.items()
                    ]
                }
                for t in terms
            ]
        }
    return manifest(CLUSTER_CIDRS, name, spec={"perNodeHostBits": host_bits, **spec})


def control_plane_pod(program, *flags):
    container = {
        "name": program,
        "image": f"example.test/{program}:1",
        "command": [program, *flags],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"{program}-cp1", "namespace": "kube-system"},
        "spec": {"containers": [container]},
    }


def config_map(namespace, name, data):
    names = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": names, "data": data}


async def blocks_of(cluster, name):
    return list((await cluster.until(NODES, name, lambda found: found.pod_cidrs)).pod_cidrs)


async def join(cluster, name, **options):
    """Add a node, and return the blocks that it gets."""
    await cluster.create(NODES, node(name, **options))
    return await blocks_of(cluster, name)


async def waits(cluster, name, saying):
    await cluster.event(name, "CIDRNotAvailable", saying)
    assert not (await cluster.client.get(NODES, name)).pod_cidrs


async def range_state(cluster, name, reason, type="Ready"):
    """Return the PodRange's condition, once it has that reason."""

    def condition(found):
        return meta.find_condition(found.status.conditions, type)

    def reached(found):
        current = found.status.observed_generation == found.metadata.generation
        return current and condition(found) and condition(found).reason == reason

    return condition(await cluster.until(POD_RANGES, name, reached))


async def add_range(cluster, name, *family_ranges, **options):
    made = await cluster.create(POD_RANGES, pod_range(name, *family_ranges, **options))
    await cluster.until(POD_RANGES, name, lambda found: found.status.conditions)
    return made


async def range_shows(cluster, name, nodes, free):
    await cluster.until(
        POD_RANGES, name, lambda x: (x.status.nodes, x.status.free_blocks) == (nodes, free)
    )


async def assert_no_overlap(cluster):
    blocks = [ipaddress.ip_network(x) for each in await cluster.all(NODES) for x in each.pod_cidrs]
    assert blocks
    assert not [(a, b) for a, b in itertools.combinations(blocks, 2) if a.overlaps(b)]
