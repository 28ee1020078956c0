from typing import Annotated

from msgspec import field

from elbowroom.api.common import BaseStatus, Column, CrdDefinition, doc, our_resource
from elbowroom.api.proportional import ProportionalSize, duration_doc, size_doc
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import LabelSelector


class Target(Struct):
    kind: Annotated[
        str, doc("Any kind with a scale subresource.", pattern="^[A-Za-z0-9]+$", maxLength=63)
    ]
    name: Annotated[str, doc("Its name, in this namespace.", minLength=1, maxLength=253)]
    api_version: Annotated[
        str,
        doc(
            "Needed only where two API groups have a kind of that name.",
            pattern="^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$",
            maxLength=317,
        ),
    ] = ""


class ProportionalScalerSpec(Struct):
    target: Annotated[Target, doc("The workload to scale.")]
    size: Annotated[ProportionalSize, size_doc("How many replicas it gets.", ProportionalSize)]
    node_selector: Annotated[
        LabelSelector | None, doc("The nodes to count. If absent, all nodes.")
    ] = None
    settling_time: Annotated[
        str, duration_doc("How long a lower count must last before it is applied. Default: 0.")
    ] = "0"


class ProportionalScalerStatus(BaseStatus):
    wanted: Annotated[int | None, doc("The replicas that the target is given.")] = None
    nodes: Annotated[int | None, doc("The nodes that were counted.")] = None
    cores: Annotated[int | None, doc("Their allocatable cores, rounded up.")] = None


class ProportionalScaler(Object, kw_only=True):
    spec: Annotated[ProportionalScalerSpec, doc("What to scale, and by which rule.")]
    status: Annotated[ProportionalScalerStatus, doc("What was counted, and the result.")] = field(
        default_factory=ProportionalScalerStatus
    )


SCALERS = our_resource(ProportionalScaler, "proportionalscalers", namespaced=True)
ALL_SCALERS = Query(SCALERS)
KIND = CrdDefinition(
    SCALERS,
    "Scales a workload in its own namespace with the size of the cluster.",
    (
        Column("Kind", ".spec.target.kind"),
        Column("Target", ".spec.target.name"),
        Column("Nodes", ".status.nodes", "integer"),
        Column("Cores", ".status.cores", "integer"),
        Column("Wanted", ".status.wanted", "integer"),
    ),
)
