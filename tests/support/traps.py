"""Manifests for doctor's checks: each builder is healthy unless told otherwise."""

import json

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import meta
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.unreadable import Unreadable
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.snapshot import writing
from tests.support.ranges import config_map, control_plane_pod, node
from tests.support.snapshots import kubeadm, thing

LONG_AGO = "2020-01-01T00:00:00Z"
FAR_AHEAD = "2999-01-01T00:00:00.000000Z"
DRIVER = "lvm.elbowroom.dev"


class JustNow:
    """Becomes the present time whenever `snapshot_of` writes its manifest."""

    def __str__(self):
        return meta.micro_timestamp(meta.utc_now())


def ours(kind, key, spec=None, **fields):
    """Return an object of one of our kinds, as the API server has stored it."""
    metadata = {"resourceVersion": "1"} | fields.pop("metadata", {})
    return thing("elbowroom.dev/v1alpha1", kind, key, spec=spec, metadata=metadata, **fields)


def edited(manifest, **metadata):
    return manifest | {"metadata": manifest["metadata"] | metadata}


def aged(manifest):
    return edited(manifest, creationTimestamp=LONG_AGO)


def condition(reason, status="False", type="Ready", since=LONG_AGO):
    found = {"type": type, "status": status, "reason": reason, "lastTransitionTime": since}
    return {"conditions": [found | {"message": "the cause"}]}


def machine(name, *cidrs, cpu="4", ready="True", **options):
    made = node(name, *cidrs, **options)
    made["metadata"]["labels"]["kubernetes.io/hostname"] = name
    made["status"] |= {"allocatable": {"cpu": cpu, "memory": "16Gi", "pods": "110"}}
    made["status"] |= condition("Kubelet", ready)
    return made


def manager(cidr="10.1.0.0/16", allocates=True):
    flags = f"--allocate-node-cidrs={str(allocates).lower()}", f"--cluster-cidr={cidr}"
    return control_plane_pod("kube-controller-manager", *flags)


def cloud_controller(*flags):
    return control_plane_pod("cloud-controller-manager", *flags)


def kube_proxy(mode="", cidr="10.1.0.0/16"):
    text = f"kind: KubeProxyConfiguration\nclusterCIDR: '{cidr}'\ndetectLocalMode: '{mode}'\n"
    return config_map("kube-system", "kube-proxy", {"config.conf": text})


def flannel(network, **settings):
    config = json.dumps({"Network": network, "Backend": {"Type": "vxlan"}, **settings})
    return config_map("kube-flannel", "kube-flannel-cfg", {"net-conf.json": config})


def masquerade(*cidrs):
    config = json.dumps({"nonMasqueradeCIDRs": cidrs})
    return config_map("kube-system", "ip-masq-agent", {"config": config})


def policy(*ip_blocks):
    rule = {"from": [{"ipBlock": each} for each in ip_blocks]}
    spec = {"podSelector": {}, "ingress": [rule]}
    return thing("networking.k8s.io/v1", "NetworkPolicy", "default/web", spec=spec)


def services(cidr="10.96.0.0/12"):
    return thing("networking.k8s.io/v1", "ServiceCIDR", "kubernetes", spec={"cidrs": [cidr]})


def workload(kind, program, *args, env=None, **pod):
    variables = [{"name": name, "value": value} for name, value in (env or {}).items()]
    container = {"name": "main", "image": f"example.test/{program}:1", "env": variables}
    labels = {"app": program}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [container | {"args": list(args)}], **pod},
    }
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return thing("apps/v1", kind, f"kube-system/{program}", spec=spec)


def autoscaler(cutoff=None):
    flags = [] if cutoff is None else [f"--expendable-pods-priority-cutoff={cutoff}"]
    return workload("Deployment", "cluster-autoscaler", *flags)


def lease(key, renewed=None, parts="addresses,disks,headroom,nodes"):
    spec = {"holderIdentity": "x", "renewTime": renewed or JustNow(), "leaseDurationSeconds": 60}
    metadata = {"annotations": {"elbowroom.dev/parts": parts}}
    return thing("coordination.k8s.io/v1", "Lease", key, spec=spec, metadata=metadata)


def stock_kubeadm():
    return [
        kubeadm("networking: {podSubnet: 10.1.0.0/16, serviceSubnet: 10.96.0.0/12}"),
        manager(),
        kube_proxy(),
        flannel("10.1.0.0/16"),
        machine("a", "10.1.0.0/24", ip="192.168.0.1"),
        machine("b", "10.1.1.0/24", ip="192.168.0.2"),
    ]


def pod(name, on="", *, claims=(), image="app", waits=False, metadata=None, **spec):
    container = {"name": "main", "image": image, "resources": {"requests": {"cpu": "100m"}}}
    volumes = [{"name": x, "persistentVolumeClaim": {"claimName": x}} for x in claims]
    spec |= {"nodeName": on, "containers": [container], "volumes": volumes}
    status = condition("Unschedulable", type="PodScheduled") if waits else {}
    return thing("v1", "Pod", f"default/{name}", spec=spec, status=status, metadata=metadata or {})


def placeholder(on="a", priority=-1, annotations=None, **options):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "uid": "u", "controller": True}
    metadata = {
        "labels": {"app": "spare", "pod-template-hash": "abc"},
        "ownerReferences": [owner | {"name": "overprovisioning-abc"}],
        "annotations": annotations or {},
    }
    options |= {"image": "example.test/pause:3", "priority": priority, "metadata": metadata}
    return pod("overprovisioning-abc-1", on, **options)


def budget(name, app, **spec):
    spec["selector"] = {"matchLabels": {"app": app}}
    return thing("policy/v1", "PodDisruptionBudget", f"default/{name}", spec=spec)


def storage_class(provisioner=DRIVER, mode="WaitForFirstConsumer", **parameters):
    parameters = parameters or {"elbowroom.dev/pool": "ssd"}
    fields = {"provisioner": provisioner, "volumeBindingMode": mode, "parameters": parameters}
    return thing("storage.k8s.io/v1", "StorageClass", "ssd", **fields)


def disk_pool(spec=None, **fields):
    return ours("DiskPool", "ssd", {"volumeGroups": [{"name": "vg"}]} | (spec or {}), **fields)


def disk_volume(name="data", **status):
    spec = {"node": "a", "pool": "ssd", "volumeGroup": "vg", "size": 1}
    return ours("DiskVolume", name, spec, status=status)


def claim(name="data", node=None, status=None, **spec):
    usual = {"storageClassName": "ssd", "accessModes": ["ReadWriteOnce"]}
    spec = usual | {"resources": {"requests": {"storage": "1Gi"}}} | spec
    metadata = {"annotations": {"volume.kubernetes.io/selected-node": node} if node else {}}
    key = f"default/{name}"
    return thing("v1", "PersistentVolumeClaim", key, spec=spec, status=status, metadata=metadata)


def volume(name, on, phase="Bound", key="kubernetes.io/hostname", driver=DRIVER):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [on]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": "default", "name": name},
        "csi": {"driver": driver, "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return thing("v1", "PersistentVolume", name, spec=spec, status={"phase": phase})


def headroom(cpu="1", most=None, **size):
    spec = {"placeholder": {"requests": {"cpu": cpu}}, "size": size or {"replicas": 1}}
    return ours("Headroom", "spare", spec | {"maxReplicas": most})


def scaler(target="coredns", namespace="default", **fields):
    spec = {"target": {"kind": "Deployment", "name": target}}
    spec["size"] = {"linear": {"nodesPerReplica": 16}}
    return ours("ProportionalScaler", f"{namespace}/dns", spec, **fields)


def group(name="workers", most=None, status=None, cloud=None, **spec):
    cloudstack = dict.fromkeys(
        ("credentialsSecret", "zone", "network", "serviceOffering", "template"), "x"
    )
    spec |= {} if "cks" in spec else {"cloudstack": cloudstack | (cloud or {})}
    spec |= {} if most is None else {"scaling": {"max": most}}
    return ours("NodeGroup", name, spec, status=status)


def cluster_api_group(status=None, **reference):
    spec = {"clusterAPI": {"machineDeployment": "md-0", "namespace": "prod"} | reference}
    return ours("NodeGroup", "workers", spec, status=status)


def capi_machine(name="m0", node="a", hooked=True, version="v1beta2"):
    """Return a Machine of the MachineDeployment of `cluster_api_group`."""
    hook = {"pre-drain.delete.hook.machine.cluster.x-k8s.io/elbowroom": "workers"}
    labels = {"cluster.x-k8s.io/deployment-name": "md-0"}
    fields = {"metadata": {"labels": labels, "annotations": hook if hooked else {}}}
    status = {"nodeRef": {"name": node}}
    return thing(f"cluster.x-k8s.io/{version}", "Machine", f"prod/{name}", **fields, status=status)


def snapshot_header(*unreadable_pods):
    """Return the first item of a snapshot file that `doctor` can use."""
    snapshot = Snapshot(meta.utc_now())
    pods = [Unreadable(ObjectMeta(name, "default"), "spec: odd") for name in unreadable_pods]
    snapshot.note_unreadable(ALL_PODS, pods)
    return next(writing.items_of(snapshot, diagnosis.QUERIES))
