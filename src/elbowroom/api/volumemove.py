from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from elbowroom.api.common import (
    GROUP,
    IMMUTABLE,
    LIST_SET,
    BaseStatus,
    Column,
    CrdDefinition,
    ReadyReporting,
    doc,
    our_resource,
    rule,
)
from elbowroom.kube.meta import Json, Struct
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query

Phase = Literal["Pending", "Copying", "Switching", "Succeeded", "Failed"]
Stage = Literal[
    "Reserving", "Copying", "Stopping", "Switching", "Releasing", "Cleaning", "RollingBack"
]

FINALIZER = f"{GROUP}/volume-move"
# Followed by a move's UID: the taint that keeps the replacement pod off the source node.
# cluster-autoscaler copies a node's taints into its group's template, except those of this domain.
TAINT_PREFIX = "status-taint.cluster-autoscaler.kubernetes.io/elbowroom-move-"
MAX_CLAIMS = 64
# On a PVC: the names of the other PVCs that a pod has used with it, with commas between them.
USED_WITH = f"{GROUP}/used-with"
# The reasons of the Ready condition that other parts act on.
DISRUPTION_BUDGET = "DisruptionBudget"
NO_SPACE, POD_DOES_NOT_FIT, NO_OTHER_NODE = "NoSpace", "PodDoesNotFit", "NoOtherNode"
NO_TARGET = (NO_SPACE, POD_DOES_NOT_FIT, NO_OTHER_NODE)

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = rf"^{_LABEL}(\.{_LABEL})*$"
_RATE = rule(
    "type(self) == int ? self > 0"
    " : isQuantity(self) && quantity(self).compareTo(quantity('0')) > 0",
    "must be a size such as 200Mi",
)


class VolumeMoveSpec(Struct):
    namespace: Annotated[
        str, doc("The claims' namespace.", IMMUTABLE, maxLength=63, pattern=f"^{_LABEL}$")
    ]
    claims: Annotated[
        list[Annotated[str, Meta(extra_json_schema={"maxLength": 253, "pattern": _NAME})]],
        doc(
            "The PVCs to move. They move together, with every other PVC of ours that their pods"
            " use.",
            IMMUTABLE,
            minItems=1,
            maxItems=MAX_CLAIMS,
            **LIST_SET,
        ),
    ]
    to_node: Annotated[
        str,
        doc(
            "The target. Default: the best node that can also run the pods.",
            IMMUTABLE,
            maxLength=253,
            pattern=_NAME,
        ),
    ] = ""
    max_bytes_per_second: Annotated[
        Quantity | None,
        doc(
            "The most that the move sends, such as 200Mi. It can be changed during the move."
            " Default: the operator's --move-bytes-per-second.",
            _RATE,
            maxLength=32,
        ),
    ] = None
    candidate_nodes: Annotated[
        list[str],
        doc(
            "Without toNode: the only nodes that may be chosen. It can be changed until the move"
            " starts.",
            maxItems=5000,
        ),
    ] = []


class MovedVolume(Struct):
    claim: Annotated[str, doc("The PVC's name.")]
    persistent_volume: Annotated[str, doc("The PV's name, which stays.")]
    source: Annotated[str, doc("The DiskVolume that is copied, and then removed.")]
    source_group: Annotated[str, doc("Its volume group.")]
    target: Annotated[str, doc("The DiskVolume that replaces it.")]
    target_group: Annotated[str, doc("Its volume group.")]
    pool: Annotated[str, doc("The DiskPool.")]
    size: Annotated[int, doc("The source's size in bytes.")]
    manifest: Annotated[
        str, doc("During the switch: the old PV as JSON, from which the new one is made.")
    ] = ""


class VolumeMoveStatus(BaseStatus):
    phase: Annotated[Phase, doc("Where the move has got to.")] = "Pending"
    stage: Annotated[Stage | None, doc("The step from which the operator resumes.")] = None
    from_node: Annotated[str, doc("The source node.")] = ""
    to_node: Annotated[str, doc("The target node.")] = ""
    copied_bytes: Annotated[int, doc("The bytes that have been copied.")] = 0
    total_bytes: Annotated[int, doc("The same, with those that are known to remain.")] = 0
    volumes: Annotated[list[MovedVolume], doc("Each volume that moves.")] = []
    stop_time: Annotated[datetime | None, doc("When the move began to stop the pods.")] = None
    switch_time: Annotated[datetime | None, doc("When the pods could start on the target.")] = None


class VolumeMove(ReadyReporting, kw_only=True):
    spec: Annotated[
        VolumeMoveSpec,
        doc(
            "What to move, and where to.",
            rule("has(self.toNode) == has(oldSelf.toNode)", "cannot be changed", "toNode"),
        ),
    ]
    status: Annotated[VolumeMoveStatus, doc("The progress.")] = field(
        default_factory=VolumeMoveStatus
    )

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def claim_keys(self) -> list[str]:
        """The keys of the PVCs in the spec, and of those that move with them."""
        names = dict.fromkeys([*self.spec.claims, *(x.claim for x in self.status.volumes)])
        return [f"{self.spec.namespace}/{name}" for name in names]


def manifest(namespace: str, claims: Iterable[str], to_node: str = "", **metadata: object) -> Json:
    """Return a VolumeMove to create. Unless `metadata` has a name, it gets a new one."""
    names = sorted(set(claims))
    prefix = f"{namespace}-{names[0]}"[:50].rstrip(".-") + "-"
    named = {} if "name" in metadata else {"generateName": prefix}
    return {"metadata": named | metadata, "spec": VolumeMoveSpec(namespace, names, to_node)}


VOLUME_MOVES = our_resource(VolumeMove, "volumemoves")
ALL_VOLUME_MOVES = Query(VOLUME_MOVES)
KIND = CrdDefinition(
    VOLUME_MOVES,
    "Moves local volumes to another node. Deleting it before the switch cancels it.",
    (
        Column("Namespace", ".spec.namespace"),
        Column("Claims", ".spec.claims"),
        Column("From", ".status.fromNode"),
        Column("To", ".status.toNode"),
        Column("Phase", ".status.phase"),
        Column("Copied", ".status.copiedBytes", "integer", wide=True),
        Column("Total", ".status.totalBytes", "integer", wide=True),
    ),
)
