"""What the workload applies."""

from elbowroom.sandbox.disks import pools
from elbowroom.sandbox.machines.registration import Machine, node_manifest
from tests.chaos.checker.cks import CKS
from tests.chaos.checker.machines import TIER
from tests.chaos.cloud import PUBLIC_ADDRESS, TIER_ADDRESS
from tests.support import foreign_kinds

GIB = 2**30
_TAINT = "example.test/tenants"
_PACKED = "example.test/packed"
SOURCES = ("198.51.100.0/24", "192.0.2.0/24", "203.0.113.128/25")


def ours(kind, name, **spec):
    names = {"apiVersion": "elbowroom.dev/v1alpha1", "kind": kind}
    return names | {"metadata": {"name": name}, "spec": spec}


def node(number, **gibibytes):
    groups = {name: size * GIB for name, size in gibibytes.items()}
    return node_manifest(number, Machine(volume_groups=groups))


def pod_range(name, cidr, mask):
    return ours("PodRange", name, ipv4={"cidr": cidr, "nodeMaskSize": mask})


def pool(name, **spec):
    return ours("DiskPool", name, volumeGroups=[{"name": name}], **spec)


def storage_class(name):
    return pools.storage_class(name, name)


def limited_class(name):
    made = storage_class(name)
    return made | {"parameters": made["parameters"] | {"elbowroom.dev/read-iops": "5000"}}


def request(gibibytes):
    return {"resources": {"requests": {"storage": f"{gibibytes}Gi"}}}


def claim(name, app, pool, gibibytes, snapshot=None):
    spec = {"storageClassName": pool, "accessModes": ["ReadWriteOnce"], **request(gibibytes)}
    source = {"dataSource": foreign_kinds.from_snapshot(snapshot)} if snapshot else {}
    return {"metadata": {"name": name, "labels": {"app": app}}, "spec": spec | source}


def snapshot(kind, name, **fields):
    names = {"apiVersion": "snapshot.storage.k8s.io/v1", "kind": kind}
    return names | {"metadata": {"name": name}, **fields}


def deployment(name, claims=(), replicas=1, **more):
    volumes = [{"name": x, "persistentVolumeClaim": {"claimName": x}} for x in claims]
    pod = {"containers": [{"name": "app", "image": "example.test/app:1"}], "volumes": volumes}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod | more}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"metadata": {"name": name}, "spec": spec}


def tenants_of(group, replicas=1):
    """Each of its pods needs a node of that group to itself."""
    container = {"name": "app", "image": "example.test/app:1"}
    return deployment(
        group,
        replicas=replicas,
        containers=[container | {"resources": {"requests": {"cpu": "3"}}}],
        nodeSelector={"elbowroom.dev/node-group": group},
        tolerations=[{"key": _TAINT}],
    )


def headroom(name, size, requests=None):
    placeholder = {"requests": requests or {"cpu": "100m"}}
    return ours("Headroom", name, placeholder=placeholder, size=size, settlingTime="1s")


def scaler(target):
    size = {"linear": {"nodesPerReplica": 5}}
    return ours(
        "ProportionalScaler", target, target={"kind": "Deployment", "name": target}, size=size
    )


def group(name, replicas, **template):
    cloudstack = {
        "credentialsSecret": "cloudstack",
        "zone": "zone-1",
        "network": "k8s",
        "serviceOffering": "medium",
        "template": "ubuntu-k8s",
        "ssh": {"publicIP": PUBLIC_ADDRESS, "sourceCIDRs": SOURCES[:1]},
    }
    spec = {"replicas": replicas, "nodeTemplate": template, "cloudstack": cloudstack}
    return ours("NodeGroup", name, deletionPolicy="Delete", **spec)


def tier_group():
    made = group(TIER, 1)
    made["spec"]["cloudstack"]["network"] = TIER
    made["spec"]["cloudstack"]["ssh"]["publicIP"] = TIER_ADDRESS
    return made


def cks_group():
    return ours(
        "NodeGroup", CKS, replicas=1, cks={"cluster": CKS, "credentialsSecret": "cloudstack"}
    )


def data_group(name, disk):
    """It moves its volumes, and only `database` may run on it."""
    made = group(name, 1, disks=[disk], taints=[{"key": _TAINT, "effect": "NoSchedule"}])
    return made | {"spec": made["spec"] | {"localVolumes": "Move"}}


def database(name, claims):
    placed = {"nodeSelector": {"elbowroom.dev/node-group": name}, "tolerations": [{"key": _TAINT}]}
    return deployment(name, claims, **placed)


def growing_group(name):
    made = group(name, 0, taints=[{"key": _TAINT, "effect": "NoSchedule"}])
    return made | {"spec": made["spec"] | {"scaling": {"max": 2, "settleSeconds": 2}}}


def packed_group(name):
    made = group(
        name, 0, labels={_PACKED: "true"}, taints=[{"key": _TAINT, "effect": "NoSchedule"}]
    )
    scaling = {"max": 3, "settleSeconds": 2, "consolidation": {"maxNodes": 2}}
    return made | {"spec": made["spec"] | {"scaling": scaling}}


def packed_pods(name):
    """Three of its pods fit on a node of `packed_group`."""
    container = {"name": "app", "image": "example.test/app:1"}
    return deployment(
        name,
        containers=[container | {"resources": {"requests": {"cpu": "1100m"}}}],
        nodeSelector={_PACKED: "true"},
        tolerations=[{"key": _TAINT}],
        terminationGracePeriodSeconds=1,
    )
