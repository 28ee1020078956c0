"""The nodes and volumes of a cluster that has run for a while."""

import hashlib
from collections import defaultdict

from benchmarks.world.population import node_ip, node_name
from elbowroom.api.diskpool import DRIVER, FREE_ANNOTATION_PREFIX, TOPOLOGY_LABEL
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.cluster import wording
from elbowroom.kube import quantity
from elbowroom.kube.meta import Object, ObjectMeta
from elbowroom.kube.objects.cluster import NAMESPACES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import (
    CLAIMS,
    PERSISTENT_VOLUMES,
    SELECTED_NODE,
    STORAGE_CAPACITIES,
)
from elbowroom.storage.controllers.listers import CAPACITY_LABELS
from elbowroom.storage.model.persistent_volume import FINALIZER, PROVISIONED_BY

POOL = "ssd"
POD_NETWORK = "10.128.0.0/9"
_GIB = 2**30
_DISK = 2000 * _GIB
_TIME = "2026-01-01T00:00:00Z"
_CONDITIONS = {
    "MemoryPressure": ("False", "KubeletHasSufficientMemory", "kubelet has sufficient memory"),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    "Ready": ("True", "KubeletReady", "kubelet is posting ready status"),
}


def node(number, dice):
    """As its kubelet registers it, with no block yet."""
    name, cores = node_name(number), dice.choice([32, 48, 64])
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": f"c{cores}",
        "topology.kubernetes.io/zone": f"zone-{number % 3}",
        TOPOLOGY_LABEL: name,
    }
    annotations = {
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
        "csi.volume.kubernetes.io/nodeid": f'{{"{DRIVER}":"{name}"}}',
    }
    memory = f"{cores * 4 * 2**20 - dice.randrange(4096)}Ki"
    capacity = {"cpu": str(cores), "memory": memory, "pods": "110", "ephemeral-storage": "200Gi"}
    images = (f"images.example.test/team/app-{dice.randrange(9999)}" for _ in range(25))
    times = {"lastHeartbeatTime": _TIME, "lastTransitionTime": _TIME}
    status = {
        "capacity": capacity,
        "allocatable": capacity | {"cpu": f"{cores * 1000 - 200}m"},
        "addresses": [
            {"type": "InternalIP", "address": node_ip(number)},
            {"type": "Hostname", "address": name},
        ],
        "conditions": [
            {"type": type, "status": holds, "reason": reason, "message": message} | times
            for type, (holds, reason, message) in _CONDITIONS.items()
        ],
        "images": [
            {"names": [f"{x}@sha256:{dice.randbytes(32).hex()}", f"{x}:1.2.3"], "sizeBytes": 10**8}
            for x in images
        ],
        "nodeInfo": {"machineID": dice.randbytes(16).hex(), "kubeletVersion": "v1.34.3"},
    }
    meta = {"name": name, "labels": labels, "annotations": annotations}
    return {"metadata": meta, "spec": {}, "status": status}


def claim(name, namespace, gib, class_name=POOL):
    spec = {"storageClassName": class_name, "accessModes": ["ReadWriteOnce"]}
    spec["resources"] = {"requests": {"storage": f"{gib}Gi"}}
    return {"metadata": {"name": name, "namespace": namespace}, "spec": spec}


def pinned_to(name):
    term = {"matchExpressions": [{"key": TOPOLOGY_LABEL, "operator": "In", "values": [name]}]}
    return {"required": {"nodeSelectorTerms": [term]}}


def volume(claim_name, namespace, uid, host, gib):
    """The claim, its PersistentVolume and its record."""
    name, capacity = f"pvc-{uid}", {"storage": f"{gib}Gi"}
    names = {"name": claim_name, "namespace": namespace, "uid": uid}
    bound = claim(claim_name, namespace, gib)
    notes = {"pv.kubernetes.io/bind-completed": "yes", SELECTED_NODE: host}
    notes["volume.kubernetes.io/storage-provisioner"] = DRIVER
    bound["metadata"] = names | {"annotations": notes}
    bound["spec"]["volumeName"] = name
    yield CLAIMS, bound | {"status": {"phase": "Bound", "capacity": capacity}}
    place = {"node": host, "volumeGroup": POOL, "pool": POOL}
    spec = {
        "capacity": capacity,
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": POOL,
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": names,
        "csi": {"driver": DRIVER, "volumeHandle": name, "volumeAttributes": place},
        "nodeAffinity": pinned_to(host),
    }
    meta = {"name": name, "annotations": {PROVISIONED_BY: DRIVER}, "finalizers": [FINALIZER]}
    yield PERSISTENT_VOLUMES, {"metadata": meta, "spec": spec, "status": {"phase": "Bound"}}
    spec = place | {"size": gib * _GIB, "claim": names, "provisioned": True}
    status = _ready("Ready") | {"phase": "Ready", "size": gib * _GIB, "capacity": f"{gib}Gi"}
    yield DISK_VOLUMES, {"metadata": {"name": name}, "spec": spec, "status": status}


def _ready(reason):
    ready = {"type": "Ready", "status": "True", "reason": reason, "lastTransitionTime": _TIME}
    return {"observedGeneration": 1, "conditions": [ready | {"message": "all is as it should be"}]}


def _capacity(host, uid, free):
    owner = NODE_STORAGES.owner(Object(ObjectMeta(name=host, uid=uid)))
    digest = hashlib.sha256(f"{host}/{POOL}".encode()).hexdigest()
    meta = {"name": f"elbowroom-{digest[:20]}", "namespace": "kube-system"}
    meta |= {"labels": CAPACITY_LABELS, "annotations": {f"{DRIVER}/node": host}}
    return {
        "metadata": meta | {"ownerReferences": [owner]},
        "storageClassName": POOL,
        "nodeTopology": {"matchLabels": {TOPOLOGY_LABEL: host}},
        "capacity": quantity.binary(free),
        "maximumVolumeSize": quantity.binary(free),
    }


def of(population):
    """Every object but the pods, each with its resource."""
    dice, volumes = population.dice, defaultdict(dict)
    for name in population.namespaces:
        yield NAMESPACES, {"metadata": {"name": name}}
    for pod in population.pods:
        if pod.workload.kind == "StatefulSet":
            uid, gib = population.uid(), dice.choice([1, 5, 10, 20, 50, 100])
            volumes[pod.node][f"pvc-{uid}"] = gib * _GIB
            yield from volume(f"data-{pod.name}", pod.namespace, uid, node_name(pod.node), gib)
    for number in range(population.nodes):
        free, body = _DISK - sum(volumes[number].values()), node(number, dice)
        block = f"10.{128 + number // 256}.{number % 256}.0/24"
        body["spec"] = {"podCIDR": block, "podCIDRs": [block]}
        body["metadata"]["annotations"][FREE_ANNOTATION_PREFIX + POOL] = str(free)
        yield NODES, body
        room = {"name": POOL, "size": _DISK, "free": free}
        disks = [room | {"name": "/dev/nvme1n1", "uuid": population.uid()}]
        group = room | {"extentSize": 4 * 2**20, "volumes": volumes[number], "disks": disks}
        status = {"volumeGroups": [group], "pools": [room | {"volumeGroup": POOL}]}
        status |= _ready("Reporting") | {"size": wording.size(_DISK), "free": wording.size(free)}
        yield STORAGE_CAPACITIES, _capacity(node_name(number), population.uid(), free)
        yield NODE_STORAGES, {"metadata": {"name": node_name(number)}, "status": status}
