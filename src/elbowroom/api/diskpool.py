import hashlib
import re
from typing import Annotated

from msgspec import field

from elbowroom.api import common
from elbowroom.api.common import GROUP, Column, bounded, doc, rule
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import LabelSelector

DRIVER = f"lvm.{GROUP}"
TOPOLVM_DRIVERS = ("topolvm.io", "topolvm.cybozu.com")
# A label on each Node with an agent: `topology_value` of the Node's name.
TOPOLOGY_LABEL = f"topology.{DRIVER}/node"
POOL_PARAMETER = f"{GROUP}/pool"
# With a pool's name, an annotation on each Node: the bytes that are neither used nor reserved.
FREE_ANNOTATION_PREFIX = f"capacity.{GROUP}/"
# A PVC with this annotation only probes for free space, and is never provisioned.
PROBE_ANNOTATION = f"{GROUP}/probe"

LVM_NAME = r"^[A-Za-z0-9+_.][A-Za-z0-9+_.-]*$"
STRIPE_SIZES = ("4Ki", "8Ki", "16Ki", "32Ki", "64Ki", "128Ki", "256Ki", "512Ki", "1Mi")
_MAX_LABEL_LENGTH = 63


def is_ours(pv: PersistentVolume) -> bool:
    return pv.spec.csi is not None and pv.spec.csi.driver == DRIVER


def topolvm_pool(device_class: str, option_class: str) -> str:
    """Return the DiskPool name for a TopoLVM device class and lvcreate option class."""
    return re.sub(r"[-_.]{2,}|_", "-", "-".join(filter(None, (device_class, option_class))).lower())


class Devices(Struct):
    paths: Annotated[
        list[Annotated[str, doc("A path or a shell pattern.", pattern="^/dev/.", maxLength=256)]],
        doc("Such as /dev/disk/by-id/nvme-*. Only empty disks are taken.", minItems=1, maxItems=64),
    ]


class VolumeGroup(Struct):
    name: Annotated[
        str, doc("The LVM volume group's name on the node.", pattern=LVM_NAME, maxLength=127)
    ]
    node_selector: Annotated[
        LabelSelector | None, doc("The nodes that use this group. If absent, all nodes.")
    ] = None
    devices: Annotated[
        Devices | None, doc("The disks to build and extend the group from. Needs a nodeSelector.")
    ] = None


class Thin(Struct):
    pool: Annotated[str, doc("The thin pool's name in the group.", pattern=LVM_NAME, maxLength=100)]
    overcommit: Annotated[
        float, bounded("Volumes may add up to this many times the pool's size.", 1, 1000)
    ] = 1
    size_percent: Annotated[
        int, bounded("The share of the group for a pool that the agent makes.", 1, 100)
    ] = 90


class Stripes(Struct):
    count: Annotated[int, bounded("The disks that each volume is spread over.", 2, 64)]
    size: Annotated[str, doc("What goes to one disk in turn.", enum=list(STRIPE_SIZES))] = "64Ki"


class Raid1(Struct):
    copies: Annotated[int, bounded("Each is on a disk of its own.", 2, 8)] = 2


_DEVICES_NEED_A_SELECTOR = rule(
    "!has(self.devices) || has(self.nodeSelector)",
    "needs a nodeSelector, because disks are taken: {} selects every node",
    "devices",
)
_ONE_LAYOUT = rule(
    "[has(self.thin), has(self.stripes), has(self.raid1)].filter(x, x).size() <= 1",
    "set at most one of thin, stripes and raid1",
)


class DiskPoolSpec(Struct):
    volume_groups: Annotated[
        list[Annotated[VolumeGroup, doc("A volume group.", _DEVICES_NEED_A_SELECTOR)]],
        doc("A node uses the first entry that selects it.", minItems=1, maxItems=64),
    ]
    reserve: Annotated[
        Quantity,
        doc(
            "Space that is kept free on each node, such as 10Gi.",
            rule(
                "type(self) == int ? self >= 0"
                " : isQuantity(self) && !quantity(self).isLessThan(quantity('0'))",
                "must be a size such as 10Gi",
            ),
            maxLength=32,
        ),
    ] = 0
    thin: Annotated[Thin | None, doc("Thin volumes, which allow snapshots and clones.")] = None
    stripes: Annotated[Stripes | None, doc("Striped volumes.")] = None
    raid1: Annotated[Raid1 | None, doc("Mirrored volumes.")] = None


class DiskPoolStatus(common.BaseStatus):
    nodes: Annotated[int | None, doc("The nodes on which the pool has a volume group.")] = None
    size: Annotated[str, doc("All those groups together, rounded for reading.")] = ""
    free: Annotated[str, doc("What is neither used, promised nor reserved, rounded down.")] = ""
    largest_free: Annotated[str, doc("The most that one node has free, rounded down.")] = ""
    operator_namespace: common.OperatorNamespace = ""


class DiskPool(Object, kw_only=True):
    spec: Annotated[DiskPoolSpec, doc("Where the pool's space is.", _ONE_LAYOUT)]
    status: Annotated[DiskPoolStatus, doc("How much there is, and what is left.")] = field(
        default_factory=DiskPoolStatus
    )


DISK_POOLS = common.our_resource(DiskPool, "diskpools")
ALL_DISK_POOLS = Query(DISK_POOLS)
KIND = common.CrdDefinition(
    DISK_POOLS,
    f"Local disk space that a StorageClass of provisioner {DRIVER} draws on.",
    (
        Column("Nodes", ".status.nodes", "integer"),
        Column("Size", ".status.size"),
        Column("Free", ".status.free"),
        Column("Largest-Free", ".status.largestFree"),
    ),
)


def topology_value(node: str) -> str:
    """Return the node's name, shortened with a hash if it is too long for a label value."""
    if len(node) <= _MAX_LABEL_LENGTH:
        return node
    return f"{node[:46]}-{hashlib.sha256(node.encode()).hexdigest()[:16]}"
