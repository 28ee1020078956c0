"""The `linear` and `ladder` modes of cluster-proportional-autoscaler, with the same keys."""

from typing import Annotated

from msgspec import Meta

from elbowroom.api.common import bounded, doc, rule
from elbowroom.kube.meta import Struct

MAX_REPLICAS = 2**31 - 1
MAX_STEPS = 1024
DURATION_PATTERN = r"^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+)$"

_Whole = Annotated[int, Meta(extra_json_schema={"minimum": 0, "maximum": MAX_REPLICAS})]
_Step = Annotated[list[_Whole], Meta(extra_json_schema={"minItems": 2, "maxItems": 2})]
_INCLUDE = doc("Count cordoned nodes, and those that are not Ready, too.")


def count_doc(description: str) -> Meta:
    return bounded(description, 0, MAX_REPLICAS)


def duration_doc(description: str) -> Meta:
    return doc(description, pattern=DURATION_PATTERN, maxLength=32)


class Linear(Struct):
    cores_per_replica: Annotated[float, doc("Allocatable cores for each replica.", minimum=0)] = 0
    nodes_per_replica: Annotated[float, doc("Nodes for each replica.", minimum=0)] = 0
    min: Annotated[int, count_doc("The fewest replicas. 0 or absent means 1.")] = 0
    max: Annotated[int, count_doc("The most replicas. 0 or absent means no limit.")] = 0
    prevent_single_point_failure: Annotated[
        bool, doc("With more than one node, at least two replicas, even above max.")
    ] = False
    include_unschedulable_nodes: Annotated[bool, _INCLUDE] = False


class Ladder(Struct):
    cores_to_replicas: Annotated[
        list[_Step], doc("Pairs of [from this many cores, replicas].", maxItems=MAX_STEPS)
    ] = []
    nodes_to_replicas: Annotated[
        list[_Step], doc("Pairs of [from this many nodes, replicas].", maxItems=MAX_STEPS)
    ] = []
    include_unschedulable_nodes: Annotated[bool, _INCLUDE] = False


class ProportionalSize(Struct):
    linear: Annotated[
        Linear | None,
        doc(
            "In proportion to nodes or cores, whichever gives more.",
            rule(
                "(has(self.coresPerReplica) && self.coresPerReplica > 0.0)"
                " || (has(self.nodesPerReplica) && self.nodesPerReplica > 0.0)",
                "needs coresPerReplica or nodesPerReplica above 0",
            ),
            rule(
                "!has(self.max) || !has(self.min) || self.max == 0 || self.max >= self.min",
                "must not be below min",
                "max",
            ),
        ),
    ] = None
    ladder: Annotated[Ladder | None, doc("In steps of nodes or cores, whichever gives more.")] = (
        None
    )


def size_doc(description: str, size: type[Struct]) -> Meta:
    names = size.__struct_encode_fields__
    given = ", ".join(f"has(self.{name})" for name in names)
    message = f"needs exactly one of {', '.join(names)}"
    return doc(description, rule(f"[{given}].exists_one(x, x)", message))
