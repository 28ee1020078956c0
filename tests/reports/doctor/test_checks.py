"""Each check on a cluster that has its trap, and on one that only nearly has."""

import re
from pathlib import Path

import pytest

from elbowroom.kube.errors import BadInput
from elbowroom.reports.doctor import diagnosis, ids
from tests.support import cni_pools as c
from tests.support import traps as t
from tests.support.ranges import cluster_cidr, control_plane_pod, node, pod_range
from tests.support.snapshots import calico, cilium, kubeadm, snapshot_of, thing

A, B = t.machine("a", "10.1.0.0/24"), t.machine("b", "10.1.1.0/24")
FIRST, SECOND = pod_range("first", "10.1.0.0/16 by 24"), pod_range("second", "100.64.0.0/16 by 24")
BOTH = [FIRST, SECOND]
V6 = "fd00::/64"
DUAL = pod_range("dual", "10.1.0.0/16 by 24", "fd00::/56 by 64")
DUAL_FLANNEL = t.flannel("10.1.0.0/16", EnableIPv6=True, IPv6Network="fd00::/56")
# As the chart of node-ipam-controller v0.2.0 names it. That release has no Lease.
OLD_UPSTREAM = t.workload("Deployment", "cluster-cidr-controller")
UPSTREAM = t.lease("nodeipam/node-ipam-controller")
THEIRS = cluster_cidr("theirs", 8, ipv4="10.1.0.0/16")
ON_THE_HOST = {"hostNetwork": True, "tolerations": [{"operator": "Exists"}]}
DISKS = [t.disk_pool(), t.storage_class()]
CPA = t.workload(
    "Deployment",
    "cluster-proportional-autoscaler",
    "--namespace=default",
    "--target=Deployment/overprovisioning",
)
IN_A_GROUP = t.machine("a", "10.1.0.0/24", labels={"elbowroom.dev/node-group": "workers"})
WEB = t.pod("web", "a", metadata={"labels": {"app": "web"}})
RELEASED = {
    "annotations": {"elbowroom.dev/released": "{}"},
    "ownerReferences": [{"kind": "Deployment", "name": "web", "controller": True}],
}
HELD = {"finalizers": ["elbowroom.dev/released-pod"]}
DELETED = {"deletionTimestamp": t.LONG_AGO}
REPLICA = {
    "labels": {"app": "web", "pod-template-hash": "abc"},
    "ownerReferences": [{"kind": "ReplicaSet", "name": "web-abc", "controller": True}],
}
NEEDS_ITS_ONLY_POD = t.budget("b", "web", minAvailable=1) | {
    "status": {"expectedPods": 1, "desiredHealthy": 1}
}
CANDIDATE = {"key": "elbowroom.dev/consolidation-candidate", "effect": "PreferNoSchedule"}
AWAITING = {"key": "elbowroom.dev/awaiting-zones", "effect": "NoSchedule"}
CORDONED = A | {"spec": {"unschedulable": True}}
FINALIZERS = {"finalizers": ["elbowroom.dev/blocks-in-use"]}


def operator(*args, **options):
    return t.workload("Deployment", "elbowroom", "operator", *args, **options)


def stored_range(**fields):
    return t.ours("PodRange", "first", FIRST["spec"], **fields)


def masquerader(*args):
    return t.workload("DaemonSet", "ip-masq-agent", *args)


def kindnet(subnet):
    return t.workload("DaemonSet", "kindnet", env={"POD_SUBNET": subnet})


def calico_pool(name, cidr):
    return thing("crd.projectcalico.org/v1", "IPPool", name, spec={"cidr": cidr})


def driver(name, **spec):
    return thing("storage.k8s.io/v1", "CSIDriver", name, spec=spec)


def priority_class(**fields):
    return thing("scheduling.k8s.io/v1", "PriorityClass", "low", value=-1, **fields)


def node_storage(**status):
    return t.ours("NodeStorage", "a", status=status)


def thin_pool(data, metadata):
    pool = {"name": "p", "size": 100, "dataUsed": data, "metadataSize": 100}
    group = {"name": "vg", "size": 999, "free": 0, "extentSize": 1}
    return node_storage(volumeGroups=[group | {"thinPools": [pool | {"metadataUsed": metadata}]}])


def growing(state):
    return t.claim(volumeName="v", status={"allocatedResourceStatuses": {"storage": state}})


STATIC = {"local": {}, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}


def move(phase):
    spec = {"namespace": "default", "claims": ["data"]}
    return t.ours("VolumeMove", "m", spec, status={"phase": phase})


def cks(member):
    spec = {"cluster": "prod", "credentialsSecret": "x"}
    return t.group("cks", cks=spec, status={"members": [{"name": member, "phase": "Joined"}]})


def case(id, blamed, both, trap, near):
    """`trap` and `near` are each added to `both`."""
    lists = [each if isinstance(each, list) else [each] for each in (both, trap, near)]
    return pytest.param(id, blamed, lists[0] + lists[1], lists[0] + lists[2], id=id)


ADDRESSES = [
    case("two-allocators", "Pod/", FIRST, t.manager(), t.manager(allocates=False)),
    case("two-allocators", "Lease/nodeipam", UPSTREAM, FIRST, THEIRS),
    case("two-allocators", "Pod/", [THEIRS, UPSTREAM], t.manager(), []),
    case("two-allocators", "kubeadm", kubeadm("networking: {podSubnet: 10.1.0.0/16}"), FIRST, []),
    case(
        "two-allocators",
        "Lease/kube-system",
        t.lease("elbowroom/elbowroom"),
        t.lease("kube-system/elbowroom"),
        t.lease("kube-system/elbowroom", parts="disks"),
    ),
    case(
        "two-allocators",
        "PodRange/first",
        [],
        stored_range(status=t.condition("AnotherAllocator")),
        stored_range(status=t.condition("Disabled")),
    ),
    case(
        "kubeadm-would-allocate",
        "kubeadm-config",
        [FIRST, t.manager(allocates=False)],
        kubeadm("networking: {podSubnet: 10.1.0.0/16}"),
        kubeadm(
            "networking: {podSubnet: 10.1.0.0/16}\n"
            "controllerManager: {extraArgs: {allocate-node-cidrs: 'false'}}"
        ),
    ),
    case("cloud-may-allocate", "Pod/", t.cloud_controller("--allocate-node-cidrs"), FIRST, []),
    case("block-outside-cluster-cidr", "Node/c", t.manager(), node("c", "10.2.0.0/24"), A),
    case(
        "block-outside-cluster-cidr",
        "Node/c",
        t.manager("fd00::/56,10.1.0.0/16"),
        node("c", "10.1.0.0/24", V6),
        node("c", V6, "10.1.0.0/24"),
    ),
    case("two-allocators", "Deployment/", [THEIRS, OLD_UPSTREAM], FIRST, []),
    case(
        "allocator-needs-pod-network",
        "Deployment/",
        FIRST,
        operator(hostNetwork=True),
        operator("--parts=disks"),
    ),
    case(
        "allocator-needs-pod-network",
        "Deployment/",
        [FIRST, t.kube_proxy("NodeCIDR")],
        operator(**ON_THE_HOST),
        operator(env={"KUBERNETES_SERVICE_HOST": "api.test"}, **ON_THE_HOST),
    ),
    case("setting-rejected", "Pod/", [], t.manager("fd00::/47"), t.manager("fd00::/48")),
    case("overlapping-blocks", "Node/c", [A, B], node("c", "10.1.1.128/25"), []),
    case("overlapping-blocks", "Node/c", A, node("c", "10.1.0.0/24"), node("c", "10.1.1.0/24")),
    case("block-overlaps-services", "Node/b", B, t.services("10.1.1.0/28"), t.services()),
    case(
        "block-overlaps-machines", "Node/a", A, node("c", ip="10.1.0.255"), node("c", ip="10.1.1.0")
    ),
    case(
        "block-too-small",
        "Node/a",
        [],
        node("a", "10.1.0.0/26", pods=62),
        node("a", "10.1.0.0/26", pods=61),
    ),
    case("block-too-small", "Node/a", node("a", "10.1.0.0/26"), [], cilium()),
    case("node-without-block", "Node/c", [A, node("c")], t.manager("10.1.0.0/24"), t.manager()),
    case("node-without-block", "Node/c", FIRST, t.aged(node("c")), node("c")),
    case("node-without-block", "Node/c", [], t.machine("c", ready="False"), t.machine("c")),
    case("range-invalid", "ClusterCIDR/c", [], cluster_cidr("c", 3, ipv4="10.1.0.0/16"), THEIRS),
    case("range-terminating", "first", t.edited(FIRST, deletionTimestamp=t.LONG_AGO), A, []),
    case(
        "range-selector-terms",
        "ClusterCIDR/c",
        [],
        cluster_cidr("c", 8, {"a": "1"}, {"b": "2"}, ipv4="10.1.0.0/16"),
        cluster_cidr("c", 8, {"a": "1", "b": "2"}, ipv4="10.1.0.0/16"),
    ),
    case("range-overlaps-services", "first", FIRST, t.services("10.0.0.0/12"), t.services()),
    case(
        "range-overlaps-machines",
        "first",
        FIRST,
        node("c", ip="10.1.9.1"),
        node("c", ip="10.2.0.0"),
    ),
    case(
        "service-range-unknown",
        "PodRange/first",
        [],
        stored_range(status=t.condition("ServiceRangeUnknown")),
        stored_range(status=t.condition("Available", "True")),
    ),
    case("cni-ignores-blocks", "cilium-config", FIRST, cilium(), cilium(ipam="kubernetes")),
    case("cni-ignores-blocks", "calico-config", calico({"type": "calico-ipam"}), FIRST, []),
    case("kube-proxy-cluster-cidr", "kube-proxy", BOTH, t.kube_proxy(), t.kube_proxy("NodeCIDR")),
    case("kube-proxy-cluster-cidr", "kube-proxy", BOTH, t.kube_proxy(), t.kube_proxy(cidr="")),
    case(
        "kube-proxy-cluster-cidr",
        "DaemonSet/",
        t.workload("DaemonSet", "kube-proxy", "--cluster-cidr=10.1.0.0/16"),
        BOTH,
        [FIRST, pod_range("off", "100.64.0.0/16", disabled=True)],
    ),
    case("flannel-network", "flannel", FIRST, t.flannel("10.1.0.0/17"), t.flannel("10.0.0.0/8")),
    case("flannel-network", "flannel", t.flannel("10.1.0.0/24"), B, A),
    case(
        "flannel-network", "flannel", DUAL, t.flannel("10.1.0.0/16", EnableIPv6=True), DUAL_FLANNEL
    ),
    case("flannel-family-missing", "PodRange/first", DUAL_FLANNEL, FIRST, DUAL),
    case("flannel-family-missing", "Node/a", [DUAL_FLANNEL, DUAL], A, node("a", V6, "10.1.0.0/24")),
    case("flannel-family-disabled", "PodRange/dual", DUAL, t.flannel("10.1.0.0/16"), DUAL_FLANNEL),
    case(
        "masquerade-range",
        "ConfigMap/",
        FIRST,
        t.masquerade("10.1.0.0/17"),
        t.masquerade("10.1.0.0/17", "10.1.128.0/17"),
    ),
    case(
        "masquerade-range",
        "DaemonSet/",
        BOTH,
        masquerader(),
        masquerader("--nomasq-all-reserved-ranges"),
    ),
    case(
        "cilium-native-routing",
        "cilium-config",
        BOTH,
        cilium(ipam="kubernetes", routing_mode="native", ipv4_native_routing_cidr="10.1.0.0/16"),
        cilium(ipam="kubernetes", routing_mode="tunnel", ipv4_native_routing_cidr="10.1.0.0/16"),
    ),
    case(
        "calico-pool",
        "IPPool/one",
        [*BOTH, calico_pool("one", "10.1.0.0/16")],
        [],
        calico_pool("two", "100.64.0.0/16"),
    ),
    case("kindnet-pod-subnet", "kindnet", FIRST, kindnet("10.244.0.0/16"), kindnet("10.1.0.0/16")),
    case(
        "cloud-routes",
        "Pod/",
        BOTH,
        t.cloud_controller("--configure-cloud-routes", "--cluster-cidr=10.1.0.0/16"),
        t.cloud_controller("--configure-cloud-routes=false", "--cluster-cidr=10.1.0.0/16"),
    ),
    case(
        "network-policy-range",
        "default/web",
        BOTH,
        t.policy({"cidr": "10.1.0.0/16"}),
        t.policy({"cidr": "10.1.0.0/16"}, {"cidr": "100.64.0.0/10"}),
    ),
    case(
        "network-policy-range",
        "default/web",
        BOTH,
        t.policy({"cidr": "0.0.0.0/0", "except": ["10.1.0.0/16"]}),
        t.policy({"cidr": "0.0.0.0/0", "except": ["10.1.0.5/32"]}),
    ),
]

TRACKED = [driver("topolvm.io", storageCapacity=True), t.aged(t.storage_class("topolvm.io"))]
STORAGE = [
    case(
        "class-binds-at-once",
        "StorageClass/ssd",
        [],
        t.storage_class("topolvm.io", "Immediate"),
        t.storage_class("nfs.csi.k8s.io", "Immediate"),
    ),
    case("class-binds-at-once", "ssd", t.disk_pool(), t.storage_class(mode="Immediate"), DISKS),
    case(
        "class-binds-at-once",
        "StorageClass/ssd",
        t.storage_class("kubernetes.io/no-provisioner", "Immediate"),
        thing("v1", "PersistentVolume", "pv", spec={"storageClassName": "ssd", "local": {}}),
        thing("v1", "PersistentVolume", "pv", spec={"storageClassName": "ssd", "nfs": {}}),
    ),
    case("class-invalid", "ssd", t.disk_pool(), t.storage_class(pool="ssd"), t.storage_class()),
    case("class-without-pool", "StorageClass/ssd", t.storage_class(), [], t.disk_pool()),
    case(
        "class-without-capacity",
        "StorageClass/ssd",
        TRACKED,
        [],
        thing("storage.k8s.io/v1", "CSIStorageCapacity", "x/a", storageClassName="ssd"),
    ),
    case(
        "driver-misconfigured",
        "CSIDriver/",
        [],
        driver(t.DRIVER, storageCapacity=True),
        driver(t.DRIVER, storageCapacity=True, attachRequired=False),
    ),
    case("pool-not-ready", "DiskPool/ssd", [], t.disk_pool({"reserve": "lots"}), t.disk_pool()),
    case(
        "pool-not-ready",
        "DiskPool/ssd",
        t.disk_pool(status=t.condition("NoNodes")),
        [],
        t.group(nodeTemplate={"disks": [{"pool": "ssd", "size": "1Gi", "diskOffering": "x"}]}),
    ),
    case("agent-failing", "/a", [], node_storage(**t.condition("LvmFailed")), node_storage()),
    case(
        "disk-degraded",
        "NodeStorage/a",
        [],
        node_storage(**t.condition("DiskMissing", "True", "Degraded")),
        node_storage(**t.condition("Whole", "False", "Degraded")),
    ),
    case("thin-pool-near-full", "NodeStorage/a", [], thin_pool(90, 0), thin_pool(89, 79)),
    case("thin-pool-near-full", "NodeStorage/a", [], thin_pool(0, 80), thin_pool(None, None)),
    case("orphaned-volumes", "/a", [], node_storage(orphans=["pvc-1"]), node_storage()),
    case("volume-lost", "/data", [], t.disk_volume(phase="Lost"), t.disk_volume(phase="Ready")),
    case(
        "volume-failed",
        "/data",
        [],
        t.disk_volume(phase="Failed"),
        t.edited(t.disk_volume(phase="Failed"), generation=2),
    ),
    case("claim-stranded", "default/data", A, t.volume("data", "gone"), t.volume("data", "a")),
    case(
        "claim-stranded",
        "default/data",
        A,
        t.volume("data", "gone", key="topology.topolvm.io/node"),
        t.volume("data", "empty", key="topology.kubernetes.io/zone"),
    ),
    case("claim-cannot-bind", "/data", DISKS, t.claim(storageClassName="sdd"), t.claim()),
    case(
        "claim-cannot-bind",
        "/data",
        t.claim(storageClassName=None),
        [],
        thing("v1", "PersistentVolume", "static", spec=STATIC),
    ),
    case("claim-stranded", "default/data", [A, *DISKS], t.claim(node="gone"), t.claim(node="a")),
    case("volume-stranded", "PersistentVolume/v", t.volume("v", "b", "Released"), A, B),
    case(
        "claims-on-different-nodes",
        "Pod/default/db",
        [
            A,
            B,
            t.pod("db", claims=["one", "two"]),
            t.volume("one", "a"),
            *(t.claim(x, volumeName=x, status={"phase": "Bound"}) for x in ("one", "two")),
        ],
        t.volume("two", "b"),
        t.volume("two", "a"),
    ),
    case(
        "pod-tied-to-node",
        "Pod/default/db",
        [A, t.volume("data", "a"), t.claim(volumeName="data", status={"phase": "Bound"})],
        t.aged(t.pod("db", claims=["data"], waits=True, nodeSelector={"role": "db"})),
        t.aged(t.pod("db", claims=["data"], waits=True)),
    ),
    case(
        "claim-bypasses-scheduler",
        "default/data",
        [t.claim(), t.aged(t.pod("db", "a", claims=["data"]))],
        t.storage_class("topolvm.io"),
        DISKS,
    ),
    case("claim-refused", "default/data", DISKS, t.claim(accessModes=["ReadWriteMany"]), t.claim()),
    case(
        "claim-waits",
        "default/data",
        [*DISKS, t.aged(t.claim())],
        t.aged(t.pod("db", claims=["data"], waits=True)),
        [],
    ),
    case(
        "claim-cannot-grow",
        "default/data",
        [],
        growing("ControllerResizeInfeasible"),
        growing("ControllerResizeInProgress"),
    ),
]

EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
WAITING = t.aged(t.placeholder("", waits=True))
HEADROOM = [
    case(
        "autoscaler-ignores-placeholders",
        "Deployment/kube-system/cluster-autoscaler",
        t.headroom(),
        t.autoscaler(0),
        t.autoscaler(-1),
    ),
    case(
        "autoscaler-ignores-placeholders",
        "Pod/",
        control_plane_pod("cluster-autoscaler"),
        t.placeholder(priority=-11),
        t.placeholder(priority=-10),
    ),
    case(
        "expendable-pods-hide-shortage",
        "Deployment/",
        [t.autoscaler(), t.pod("batch", "a", priority=-100)],
        WAITING,
        t.placeholder(),
    ),
    case(
        "placeholder-not-preemptible",
        "Deployment/default/overprovisioning",
        [],
        t.placeholder(priority=0),
        t.pod("sleeper", "a", image="example.test/pause:3"),
    ),
    case(
        "placeholder-not-preemptible",
        "PriorityClass/low",
        t.placeholder(priorityClassName="low"),
        priority_class(globalDefault=True),
        priority_class(),
    ),
    case(
        "placeholder-blocks-scale-down",
        "Deployment/default/overprovisioning",
        t.placeholder(),
        t.budget("b", "spare", maxUnavailable=1),
        t.budget("b", "web", maxUnavailable=1),
    ),
    case(
        "placeholder-blocks-scale-down",
        "Deployment/",
        [],
        t.placeholder(annotations={EVICT: "false"}),
        t.placeholder(annotations={EVICT: "true"}),
    ),
    case("placeholders-pending", "Deployment/", [], WAITING, t.placeholder("", waits=True)),
    case("placeholder-fits-no-node", "Headroom/spare", A, t.headroom("4100m"), t.headroom("4")),
    case("headroom-not-ready", "Headroom/spare", A, t.headroom(replicas=-1), t.headroom()),
    case(
        "headroom-cannot-shrink",
        "Headroom/spare",
        [A, B],
        t.headroom("3", linear={"nodesPerReplica": 1}),
        t.headroom("2", linear={"nodesPerReplica": 1}),
    ),
    case(
        "headroom-cannot-shrink",
        "Headroom/spare",
        [A, B],
        t.headroom(linear={"coresPerReplica": 1.25}),
        t.headroom(most=10, linear={"coresPerReplica": 1.25}),
    ),
    case(
        "headroom-cannot-shrink",
        "Headroom/spare",
        [A, B],
        t.headroom(ladder={"nodesToReplicas": [[1, 1], [10, 37]]}),
        t.headroom(ladder={"nodesToReplicas": [[1, 1], [10, 36]]}),
    ),
    case("headroom-cannot-shrink", "proportional", [A, CPA, t.placeholder()], [], WEB),
    case("two-scalers", "Scaler/", CPA, t.scaler("overprovisioning"), t.scaler()),
    case("scaler-not-ready", "Scaler/", [], t.scaler(status=t.condition("NoTarget")), t.scaler()),
]


def autoscaler(tag, provider="externalgrpc"):
    made = t.workload("Deployment", "cluster-autoscaler", f"--cloud-provider={provider}")
    [container] = made["spec"]["template"]["spec"]["containers"]
    container["image"] = f"example.test:5000/cluster-autoscaler{tag}"
    return made


def autoscaled(by="ClusterAutoscaler", pools=("ssd",)):
    disks = [{"pool": pool, "size": "10Gi", "diskOffering": "x"} for pool in pools]
    return t.group(scaling={"max": 2, "by": by}, nodeTemplate={"disks": disks})


OLD_AUTOSCALER = autoscaler(":v1.34.3")
FOUR_BLOCKS = [pod_range("small", "10.1.0.0/22 by 24"), A]
NODES = [
    case("hook-orphaned", "Machine/prod/m0", [t.capi_machine()], A, [A, t.cluster_api_group()]),
    case(
        "pod-waits",
        "Pod/default/web",
        A,
        t.pod("web", waits=True, nodeSelector={"role": "wbe"}),
        t.pod("web", waits=True),
    ),
    case(
        "pod-waits",
        "Pod/default/db",
        [A, *DISKS],
        t.pod("db", claims=["nosuch"], waits=True),
        t.pod("db"),
    ),
    *(
        case("autoscaler-misses-new-disks", "Deployment/", autoscaled(), autoscaler(old), new)
        for old, new in (
            (":v1.32.7", autoscaler(":v1.33.5")),
            (":v1.33.4", autoscaler(":v1.33.4", "aws")),
            (":1.34.3-build.9", autoscaler(":v1.34.10")),
            (":v1.35.0@sha256:00", autoscaler(":v1.36.0")),
        )
    ),
    *(
        case("autoscaler-misses-new-disks", "Deployment/", OLD_AUTOSCALER, autoscaled(), near)
        for near in (autoscaled("Elbowroom"), autoscaled(pools=()))
    ),
    case("group-beyond-addresses", "workers", FOUR_BLOCKS, t.group(most=4), t.group(most=3)),
    case(
        "group-beyond-addresses", "workers", FOUR_BLOCKS, t.group(replicas=4), t.group(replicas=3)
    ),
    case(
        "group-beyond-addresses",
        "workers",
        [*FOUR_BLOCKS, t.group("other", most=2)],
        t.group(most=2),
        t.group(most=1),
    ),
    case(
        "group-beyond-addresses",
        "workers",
        FIRST,
        t.group(most=6, status={"freeAddresses": 5}),
        t.group(most=5, status={"freeAddresses": 5}),
    ),
    case(
        "group-not-ready",
        "workers",
        [],
        t.group(status=t.condition("NoCredentials")),
        t.group(status=t.condition("ScalingUp")),
    ),
    case(
        "group-not-ready",
        "workers",
        [],
        t.group(status=t.condition("NodesNotReady")),
        t.group(status=t.condition("NodesNotReady", since=t.FAR_AHEAD)),
    ),
    case(
        "group-warning",
        "workers",
        [],
        t.group(status=t.condition("Orphans", "True", "Warning")),
        t.group(status=t.condition("ExternalNodeNotJoined", "True", "Warning")),
    ),
    case("group-joins-cks", "workers", [A, t.group()], cks("a"), cks("elsewhere")),
    case(
        "group-provider-id",
        "workers",
        t.cloud_controller("--cloud-provider=external-cloudstack"),
        t.group(cloud={"providerIDPrefix": "cloudstack:///"}),
        t.group(),
    ),
    case("budget-blocks-drain", "/b", [WEB, t.budget("b", "web", maxUnavailable=0)], IN_A_GROUP, A),
    case(
        "budget-blocks-drain",
        "/b",
        [IN_A_GROUP, WEB, t.budget("b", "web", maxUnavailable=1)],
        t.budget("c", "web", maxUnavailable=1),
        [],
    ),
    case(
        "budget-blocks-drain",
        "/b",
        [IN_A_GROUP, t.pod("web", "a", metadata=REPLICA), NEEDS_ITS_ONLY_POD],
        thing("apps/v1", "Deployment", "default/web", spec={"strategy": {"type": "Recreate"}}),
        thing("apps/v1", "Deployment", "default/web", spec={}),
    ),
    *(
        case(
            "released-pod-terminating",
            "Pod/default/web",
            A,
            t.pod("web", "a", metadata=HELD | DELETED),
            t.pod("web", "a", metadata=near_miss),
        )
        for near_miss in (
            HELD,
            HELD | {"deletionTimestamp": "2999-01-01T00:00:00Z"},
            DELETED | {"finalizers": ["example.test/backup"]},
        )
    ),
    case(
        "operator-not-running",
        "Lease/",
        FIRST,
        t.lease("kube-system/elbowroom", t.LONG_AGO),
        t.lease("kube-system/elbowroom"),
    ),
    case(
        "operator-not-running",
        "DiskPool/ssd",
        t.aged(t.disk_pool()),
        t.lease("kube-system/elbowroom", parts="addresses"),
        t.lease("kube-system/elbowroom"),
    ),
]

JOINED = {"members": [{"name": "a", "phase": "Joined", "sshPort": 2222}]}
SELECTING = cluster_cidr("c", 8, {"a": "1"}, ipv4="10.1.0.0/16")
LEAVING = [
    case(
        "uninstall-volume",
        "PersistentVolume/data",
        [],
        t.volume("data", "a"),
        t.volume("data", "a", driver="topolvm.io"),
    ),
    case("uninstall-logical-volumes", "Node/a", [], t.disk_volume(), node_storage()),
    case("uninstall-class", "ssd", [], t.storage_class(), t.storage_class("topolvm.io")),
    case("uninstall-no-allocator", "first", FIRST, t.manager(allocates=False), t.manager()),
    case("uninstall-no-allocator", "theirs", THEIRS, [], UPSTREAM),
    case(
        "uninstall-node-outside-range",
        "Node/c",
        [*BOTH, A, t.manager()],
        node("c", "100.64.0.0/24"),
        B,
    ),
    case(
        "uninstall-node-outside-range",
        "Node/c",
        [DUAL, t.manager("fd00::/56,10.1.0.0/16")],
        node("c", "10.1.0.0/24"),
        node("c", V6),
    ),
    case(
        "uninstall-node-outside-cluster-cidrs",
        "Node/c",
        [THEIRS, SECOND, A, t.manager("0.0.0.0/0")],
        node("c", "100.64.0.0/24"),
        B,
    ),
    case(
        "uninstall-node-outside-cluster-cidrs",
        "Node/c",
        [cluster_cidr("c", 8, {"a": "1"}, {"b": "2"}, ipv4="10.1.0.0/16"), t.manager()],
        node("c", "10.1.0.0/24", labels={"a": "1"}),
        node("c", "10.1.0.0/24", labels={"a": "1", "b": "2"}),
    ),
    case(
        "uninstall-node-outside-cluster-cidrs",
        "Node/c",
        [node("c", "10.1.0.0/24", labels={"a": "1"}), t.manager()],
        t.edited(SELECTING, generation=2),
        t.edited(SELECTING, generation=1),
    ),
    case(
        "uninstall-cluster-cidr-lacks-family",
        "Node/c",
        [
            SELECTING,
            cluster_cidr("d", 8, ipv4="10.2.0.0/16", ipv6="fd00::/112"),
            t.manager("0.0.0.0/0,::/0"),
        ],
        node("c", "fd00::/120", "10.2.0.0/24", labels={"a": "1"}),
        node("c", "10.2.0.0/24", "fd00::/120", labels={"a": "1"}),
    ),
    case(
        "uninstall-shared-block",
        "ClusterCIDR/c",
        [cluster_cidr("c", 8, ipv4="10.1.0.0/16"), node("a", "10.1.0.0/25"), t.manager()],
        node("b", "10.1.0.128/25"),
        node("b", "10.1.1.0/25"),
    ),
    case("uninstall-finalizer", "first", t.manager(), t.edited(FIRST, **FINALIZERS), FIRST),
    case("uninstall-finalizer", "Pod/default/web", [], t.pod("web", "a", metadata=HELD), WEB),
    case("uninstall-move", "VolumeMove/m", [], move("Copying"), move("Succeeded")),
    case(
        "uninstall-released-pod", "Pod/default/web", [], t.pod("web", "a", metadata=RELEASED), WEB
    ),
    case("uninstall-node-marked", "Node/a", [], A | {"spec": {"taints": [CANDIDATE]}}, A),
    case("uninstall-node-marked", "Node/a", [], A | {"spec": {"taints": [AWAITING]}}, A),
    case(
        "uninstall-node-marked",
        "Node/a",
        [],
        t.edited(CORDONED, annotations={"elbowroom.dev/cordoned": "true"}),
        CORDONED,
    ),
    case("uninstall-hook", "Machine/prod/m0", [], t.capi_machine(), t.capi_machine(hooked=False)),
    case("uninstall-vms", "workers", [], t.group(status=JOINED), t.group()),
    case("uninstall-scaling", "workers", [], t.group(most=3), t.group()),
    case("uninstall-scaling", "Scaler/", [], t.scaler(), CPA),
    case("uninstall-placeholders", "Headroom/spare", [], t.headroom(), t.placeholder()),
]
UNREADABLE = case(
    "object-unreadable", "Pod/default/odd", [], t.snapshot_header("odd"), t.snapshot_header()
)
IN_CALICO = [c.CALICO, c.node("a", pods=4), c.ip_pool("first", "10.8.0.0/24", 30)]
IN_CILIUM = [c.node("a"), c.cilium_node("a", "10.8.0.0/24")]
ONE_USED, ALL_USED = (c.block("10.8.0.0/30", "a", used) for used in (1, 4))
CNI_POOLS = [
    case("overlapping-pools", "first", IN_CALICO, c.ip_pool("wide", "10.8.0.0/16"), []),
    case("block-of-missing-node", "gone", IN_CALICO, c.block("10.8.0.0/30", "gone", 0), []),
    case("address-of-missing-pod", "IPAMBlock/", [*IN_CALICO, ONE_USED], [], c.pods_in(ONE_USED)),
    case(
        "node-at-block-limit",
        "Node/a",
        [*IN_CALICO, ALL_USED, *c.pods_in(ALL_USED)],
        c.ipam_config(True, 1),
        c.ipam_config(True, 2),
    ),
    case(
        "cilium-strict-encryption",
        "cilium-config",
        IN_CILIUM,
        c.cluster_pool("10.8.0.0/16", encryption_strict_egress_cidr="10.8.0.0/17"),
        c.cluster_pool("10.8.0.0/16", encryption_strict_egress_cidr="10.8.0.0/16"),
    ),
    case(
        "service-range-full",
        "ServiceCIDR/",
        [
            *IN_CALICO,
            thing("networking.k8s.io/v1", "ServiceCIDR", "few", spec={"cidrs": ["10.96.0.0/30"]}),
            thing("networking.k8s.io/v1", "IPAddress", "10.96.0.1"),
        ],
        thing("networking.k8s.io/v1", "IPAddress", "10.96.0.2"),
        [],
    ),
]
CASES = [*CNI_POOLS, *ADDRESSES, *STORAGE, *HEADROOM, *NODES, *LEAVING, UNREADABLE]


def diagnose(*manifests, examine=diagnosis.diagnose, live=True, **options):
    return examine(snapshot_of(diagnosis.QUERIES, *manifests, live=live, **options))


@pytest.mark.parametrize(("id", "blamed", "trap", "near_miss"), CASES)
def test_a_trap_and_its_near_miss(id, blamed, trap, near_miss):
    examine = diagnosis.before_uninstall if id.startswith("uninstall") else diagnosis.diagnose
    [finding] = [x for x in diagnose(*trap, examine=examine).findings if x.id == id]
    assert blamed in finding.object
    assert finding.message
    assert finding.fix
    assert diagnose(*near_miss, examine=examine).findings == []


def test_a_claim_that_cannot_grow_gets_its_node_and_figures():
    gib, status = 2**30, {"allocatedResourceStatuses": {"storage": "ControllerResizeInfeasible"}}
    wish = {"requests": {"storage": "9Gi"}}
    claim = t.claim(
        volumeName="data", resources=wish, status=status | {"capacity": {"storage": "1Gi"}}
    )
    group = {
        "name": "vg",
        "size": 4 * gib,
        "free": 3 * gib,
        "extentSize": 1,
        "volumes": {"data": gib},
    }
    disks = t.disk_volume(phase="Ready"), node_storage(volumeGroups=[group]), t.volume("data", "a")
    [finding] = diagnose(A, *DISKS, claim, *disks).findings
    assert finding.message.endswith("from 1Gi to 9Gi on node a, where it can reach 4Gi")


def test_a_kind_that_a_file_lacks_is_named_once():
    lines = diagnose(A, t.flannel("10.1.0.0/16"), live=False).unknown
    text = "\n".join(line for line in lines if line.startswith("the file holds"))
    assert [text.count(x) for x in ("daemonsets", " nodes,", "kube-proxy", "flannel")] == [
        1,
        0,
        1,
        0,
    ]


def test_a_disk_volume_with_no_node_leaves_no_logical_volume():
    record = t.disk_volume()
    record["spec"]["node"] = ""
    assert diagnose(record, examine=diagnosis.before_uninstall).findings == []


@pytest.mark.parametrize("tag", ["", ":latest", "@sha256:00"])
def test_an_autoscalers_version_is_unknown_without_a_tag(tag):
    found = diagnose(autoscaled(), autoscaler(tag))
    assert found.findings == []
    assert any("its image tag has no version" in each for each in found.unknown)


def test_every_id_is_tested():
    folder = Path(diagnosis.__file__).parent
    source = "".join(path.read_text() for path in folder.glob("*.py"))
    used = set(re.findall(r'(?:error|warning)\(\s*"([a-z-]+)"', source))
    assert len(used) > 50
    assert used <= {each.id for each in CASES} == set(ids.ALL)


def test_a_healthy_cluster_gives_nothing():
    found = diagnose(*t.stock_kubeadm())
    assert (found.findings, found.unknown) == ([], [])
    assert diagnose(*t.stock_kubeadm(), examine=diagnosis.before_uninstall).findings == []


def test_what_cannot_be_known_is_said():
    [line] = diagnose(*t.stock_kubeadm(), cilium()).unknown
    assert "Cilium with ipam: cluster-pool" in line
    [line] = diagnose(*BOTH).unknown
    assert "firewalls" in line
    [line] = diagnose(*t.stock_kubeadm(), forbidden=["networkpolicies"]).unknown
    assert line == "cannot check NetworkPolicies: networkpolicies is forbidden"


IN_GOOD_USE = [
    *BOTH,
    *DISKS,
    t.aged(A),
    t.aged(t.edited(t.machine("b", "100.64.0.0/24"), labels={"zone": "z"})),
    t.manager(allocates=False),
    t.kube_proxy("NodeCIDR"),
    t.masquerade("10.1.0.0/16", "100.64.0.0/16"),
    masquerader(),
    t.lease("kube-system/elbowroom"),
    t.volume("data", "a"),
    t.aged(t.claim(volumeName="data", node="a")),
    t.aged(t.pod("db", "a", claims=["data"])),
    t.ours(
        "Headroom",
        "spare",
        t.headroom()["spec"] | {"spreadBy": "zone", "disk": {"pool": "ssd", "size": "1Gi"}},
    ),
    t.group(most=300),
    t.autoscaler(),
]
ONLY_WHERE_NEEDED = {"CSINode", "Machine", "Service", "VolumeAttachment", "VolumeAttributesClass"}


@pytest.mark.api
def test_a_kind_that_is_missing_or_forbidden_makes_no_finding():
    assert diagnose(*IN_GOOD_USE).findings == []
    for query in diagnosis.QUERIES:
        resource = query.resource
        if resource.kind == "VolumeMove":
            continue  # Only --before-uninstall reads it.
        found = diagnose(*IN_GOOD_USE, forbidden=[resource.plural])
        assert found.findings == [], query
        # No check of this cluster needs them: it has no CNI pools, and no pod waits.
        unused = query.gate or resource.kind in ONLY_WHERE_NEEDED
        named = any(f"{resource.plural} is forbidden" in line for line in found.unknown)
        assert named or unused, query
        found = diagnose(*(x for x in IN_GOOD_USE if x["kind"] != resource.kind), live=False)
        assert found.findings == [], query
        named = any("file holds" in x and resource.plural in x for x in found.unknown)
        assert named or unused, query


def test_a_file_does_not_say_how_long_something_has_lasted():
    stale = t.lease("kube-system/elbowroom", t.LONG_AGO)
    assert diagnose(FIRST, stale, t.aged(node("c")), WAITING, live=False).findings == []


def test_a_time_without_a_zone_is_refused():
    with pytest.raises(BadInput, match="renewTime"):
        diagnose(t.lease("kube-system/elbowroom", "2020-01-01T00:00:00"))


def test_the_docs_list_every_id():
    text = (Path(__file__).parents[3] / "docs/reference/doctor.md").read_text()
    rows = re.findall(r"(?m)^\| (`.*?) \| (?:error|warning|either) ", text)
    assert set(re.findall(r"`(.*?)`", "".join(rows))) == {each.id for each in CASES}
