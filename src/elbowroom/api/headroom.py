from datetime import datetime
from typing import Annotated

from msgspec import Meta, field

from elbowroom.api import common
from elbowroom.api.common import GROUP, Column, bounded, doc, rule
from elbowroom.api.proportional import ProportionalSize, count_doc, duration_doc, size_doc
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import LabelSelector
from elbowroom.kube.taints import Toleration

# On every object that a Headroom creates: its name, shortened if it is too long for a label.
OWNER_LABEL = f"{GROUP}/headroom"
# On placeholders and probes: the value of `spreadBy` that they serve, or empty.
DOMAIN_LABEL = f"{GROUP}/domain"
# On a disk probe, in place of OWNER_LABEL, so that it is not counted as a placeholder.
PROBE_LABEL = f"{GROUP}/probe-for"

# Above cluster-autoscaler's cut-off of -10, and below every ordinary pod.
PRIORITY = -1
DEFAULT_IMAGE = "registry.k8s.io/pause:3.10"
MAX_RESOURCES = 16
MAX_SCHEDULES = 32
MAX_DISK_NODES = 100
MAX_PERCENT = 1000
POOL_PATTERN = "^[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?$"

# Before Kubernetes 1.34 the cost estimate ignores maxLength on an int-or-string. In a map, a rule
# can then afford to read the value only once, and `type(self) == int` counts as one reading.
_REQUEST_RULES = [
    rule("type(self) in [int] || isQuantity(self)", "must be a quantity such as 500m or 2Gi"),
    rule(
        "type(self) in [int] ? self >= 0"
        " : !self.startsWith('-') || !quantity(self).isLessThan(quantity('0'))",
        "must not be negative",
    ),
]
_REQUEST = Meta(extra_json_schema={"maxLength": 32, "x-kubernetes-validations": _REQUEST_RULES})
_DISK_SIZE = rule(
    "type(self) == int ? self > 0"
    " : isQuantity(self) && quantity(self).compareTo(quantity('0')) > 0",
    "must be a size such as 100Gi",
)


class Placeholder(Struct):
    requests: Annotated[
        dict[str, Annotated[Quantity, _REQUEST]],
        doc(
            "The room that one placeholder holds, in any resources."
            " Make it as large as the largest pod that must start at once.",
            minProperties=1,
            maxProperties=MAX_RESOURCES,
        ),
    ]
    image: Annotated[
        str, doc(f"An image that sleeps. Default: {DEFAULT_IMAGE}.", pattern=r"^\S+$")
    ] = DEFAULT_IMAGE
    image_pull_secrets: Annotated[
        list[str], doc("Names of Secrets in the operator's namespace, to pull the image with.")
    ] = []


class Auto(Struct):
    hit_rate: Annotated[
        float,
        bounded(
            "The percentage of pods that should start without waiting for a node. Default: 99.",
            1,
            100,
        ),
    ] = 99
    min_replicas: Annotated[
        int, count_doc("The fewest placeholders, as before anything is learnt. Default: 1.")
    ] = 1


class MinSize(ProportionalSize):
    replicas: Annotated[int | None, count_doc("A fixed number.")] = None
    percent_of_requests: Annotated[
        float | None,
        bounded(
            "This percentage of what real workloads on the selected nodes request.", 0, MAX_PERCENT
        ),
    ] = None


class Size(MinSize):
    auto: Annotated[Auto | None, doc("Learnt from how fast requests have grown.")] = None


class Schedule(Struct):
    cron: Annotated[str, doc("When each window opens, in five fields.", maxLength=256)]
    duration: Annotated[str, duration_doc("How long it stays open, such as 10h or 1h30m.")]
    min_size: Annotated[MinSize, size_doc("The least headroom while it is open.", MinSize)]
    time_zone: Annotated[str, doc("An IANA name such as Europe/Berlin. Default: UTC.")] = "UTC"


class SpareDisk(Struct):
    pool: Annotated[str, doc("The DiskPool's name.", pattern=POOL_PATTERN)]
    size: Annotated[Quantity, doc("The space to keep free on one node.", _DISK_SIZE, maxLength=32)]
    nodes: Annotated[
        int, bounded("How many nodes keep that much. Default: 1.", 1, MAX_DISK_NODES)
    ] = 1


class HeadroomSpec(Struct):
    placeholder: Annotated[Placeholder, doc("The pod that holds the room.")]
    size: Annotated[Size, size_doc("How many placeholders to keep.", Size)]
    node_selector: Annotated[
        LabelSelector | None, doc("The nodes to count and to hold room on. If absent, all nodes.")
    ] = None
    tolerations: Annotated[list[Toleration], doc("The taints that placeholders tolerate.")] = []
    spread_by: Annotated[
        str, doc("A node label. Headroom is sized and held for each of its values.")
    ] = ""
    max_replicas: Annotated[
        int | None, count_doc("The most placeholders in all, whatever size and schedules say.")
    ] = None
    schedules: Annotated[
        list[Schedule],
        doc("Floors: the largest of size and the open windows wins.", maxItems=MAX_SCHEDULES),
    ] = []
    disk: Annotated[
        SpareDisk | None, doc("Free local disk to keep, which no placeholder holds.")
    ] = None
    settling_time: Annotated[
        str, duration_doc("How long a lower count must last before it is applied. Default: 5m.")
    ] = "5m"
    lead_time: Annotated[
        str, duration_doc("How long a new node takes, up to 1h. If absent, it is measured.")
    ] = ""


class DomainStatus(Struct):
    name: Annotated[str, doc("The value of spreadBy. Empty without it.")] = ""
    wanted: Annotated[int | None, doc("The placeholders to keep here.")] = None
    held: Annotated[int | None, doc("Those that have a node.")] = None
    pending: Annotated[int | None, doc("Those that wait for one.")] = None
    shrinks_at: Annotated[datetime | None, doc("When the settling time ends.")] = None
    frozen_at: Annotated[
        int | None, doc("The count above which a rule that would run away is not followed.")
    ] = None
    learnt: Annotated[str, doc("The last four weeks' arrivals, packed. Not for reading.")] = ""


class HeadroomStatus(common.BaseStatus):
    wanted: Annotated[int | None, doc("The placeholders to keep.")] = None
    held: Annotated[int | None, doc("The placeholders that have a node.")] = None
    pending: Annotated[int | None, doc("The placeholders that wait for a node.")] = None
    hit_rate: Annotated[
        float | None, doc("The percentage of the last week's pods that waited for no node.")
    ] = None
    idle_cores: Annotated[float | None, doc("The cores that placeholders hold now.")] = None
    lead_time: Annotated[str, doc("How long a new node takes, as given or measured.")] = ""
    lead_time_samples: Annotated[list[int], doc("The seconds that the last new nodes took.")] = []
    domains: Annotated[list[DomainStatus], doc("The same for each value of spreadBy.")] = []
    operator_namespace: common.OperatorNamespace = ""


class Headroom(Object, kw_only=True):
    spec: Annotated[HeadroomSpec, doc("How much room to hold, and where.")]
    status: Annotated[HeadroomStatus, doc("What is held, and what it achieves.")] = field(
        default_factory=HeadroomStatus
    )


HEADROOMS = common.our_resource(Headroom, "headrooms")
ALL_HEADROOMS = Query(HEADROOMS)
KIND = common.CrdDefinition(
    HEADROOMS,
    "Spare room, held by placeholder pods that give way at once while a new node boots.",
    (
        Column("Wanted", ".status.wanted", "integer"),
        Column("Held", ".status.held", "integer"),
        Column("Pending", ".status.pending", "integer"),
        Column("Hit-Rate", ".status.hitRate", "number"),
        Column("Idle-Cores", ".status.idleCores", "number"),
        Column("Lead-Time", ".status.leadTime", wide=True),
        Column("Disk", '.status.conditions[?(@.type=="DiskAvailable")].reason', wide=True),
    ),
)
