"""A NodeGroup's `scaling.consolidation`, and the record of a consolidation that is under way."""

from datetime import datetime
from typing import Annotated

import msgspec

from elbowroom.api.common import GROUP, doc, rule
from elbowroom.api.proportional import duration_doc
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.node import Node

# On a NodeGroup, a `ConsolidationRecord` as JSON. It is written together with `replicas`.
RECORD = f"{GROUP}/consolidating"
# On a Node that a consolidation failed to empty: the time before which it is not tried again.
KEEP_UNTIL = f"{GROUP}/keep-until"
# The key of a PreferNoSchedule taint, which steers new pods away from a node that could go.
CANDIDATE_TAINT = f"{GROUP}/consolidation-candidate"
# On the pods of such a node, Kubernetes' annotation with a value that marks it as ours.
DELETION_COST, CANDIDATE_COST = "controller.kubernetes.io/pod-deletion-cost", "-1001"

COST_PATTERN = r"^[0-9]{1,12}(\.[0-9]{1,12})?$"
PERCENT_PATTERN = r"^(100|[1-9]?[0-9])%$"
MAX_NODES_RULE = "must be a number of nodes, or a percentage from 0% to 100%"


class Window(Struct):
    cron: Annotated[str, doc("When each window opens, in five fields.", maxLength=256)]
    duration: Annotated[str, duration_doc("How long it stays open, such as 8h or 1h30m.")]
    time_zone: Annotated[str, doc("An IANA name such as Europe/Berlin. Default: UTC.")] = "UTC"


class Consolidation(Struct):
    max_nodes: Annotated[
        int | str,
        doc(
            "How many nodes are drained at once: a number, or a percentage that is rounded up."
            " 10% if absent. 0 pauses consolidation.",
            rule(
                f"type(self) == int ? self >= 0 : self.matches('{PERCENT_PATTERN}')", MAX_NODES_RULE
            ),
            maxLength=4,
        ),
    ] = "10%"
    windows: Annotated[
        list[Window], doc("When pods may be evicted. If absent, at any time.", maxItems=32)
    ] = []


class Growth(Struct):
    """The `replicas` of a group before and after it adds the replacement nodes."""

    before: int
    after: int


class ConsolidationRecord(Struct):
    """One group's share of a plan. A drain evicts only the pods that it lists."""

    began: datetime
    # When the plan last made progress.
    changed: datetime
    # The nodes that wait for their turn, in order.
    queued: list[str] = []
    # The nodes that are being drained. Each stays until it is taken off this list.
    nodes: list[str] = []
    # When all of those were seen cordoned.
    cordoned: datetime | None = None
    # The UIDs of the pods to evict now.
    evict: list[str] = []
    # By the UID of those pods' controllers, how many pods with a node each had before.
    scheduled: dict[str, int] = {}
    # By name, the groups that add nodes for this plan, and whether those nodes are Ready.
    grows: dict[str, Growth] = {}
    grown: bool = False


def is_tainted(node: Node) -> bool:
    return any(each.key == CANDIDATE_TAINT for each in node.spec.taints)


def record_of(group: Object) -> ConsolidationRecord | None:
    """Return the group's record. A damaged one counts as none, and its nodes are then kept."""
    if group.terminating or not (text := group.metadata.annotations.get(RECORD)):
        return None
    try:
        return msgspec.json.decode(text, type=ConsolidationRecord)
    except msgspec.DecodeError:
        return None
