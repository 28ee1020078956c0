"""The parts of a plan that only drains and outages have. The fields are JSON keys."""

from typing import Literal

import msgspec

from elbowroom.cluster.walls import Wall

StrandedCause = Literal["Volume", "NoController", "DisruptionBudget", "Unschedulable"]
DelayCause = Literal["StatefulSet", "ToleratesUnreachable", "VolumeAttached", "AntiAffinity"]


class StrandedPod(msgspec.Struct, rename="camel"):
    """A pod that cannot be evicted, or that would not run again."""

    # As namespace/name, like the claim and the budget.
    pod: str
    node: str
    cause: StrandedCause
    reason: str
    wall: Wall | None = None
    # The PVC whose volume limits the pod to some nodes.
    claim: str | None = None
    budget: str | None = None


class DelayedPod(msgspec.Struct, rename="camel"):
    """A pod of a lost node that runs again only after the old pod is deleted by force."""

    pod: str
    node: str
    cause: DelayCause
    reason: str


class AffectedBudget(msgspec.Struct, rename="camel"):
    name: str
    effect: Literal["BlocksDrain", "Broken"]
    # For a broken budget, how many healthy pods the loss leaves.
    healthy: int
    desired_healthy: int
    reason: str


class OutageCase(msgspec.Struct, rename="camel"):
    """One node or label value that `--lose-any` tried."""

    # As `--lose` takes it.
    name: str
    nodes: int
    fits: bool | None
    wanted: int
    count: int
    stranded: list[StrandedPod]
    delayed: list[DelayedPod]
    budgets: list[AffectedBudget]
