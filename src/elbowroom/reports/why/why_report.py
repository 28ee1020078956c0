"""The result of `why`. The fields are its JSON keys."""

from typing import Self

import msgspec

from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.cluster.changes import Change
from elbowroom.cluster.walls import Wall
from elbowroom.reports.plan.new_range import Remedy
from elbowroom.reports.status.waiting_pods import WaitingCause


class NodeFailure(msgspec.Struct):
    code: str
    # A phrase that follows the node's name. It is the same for all nodes that fail alike.
    message: str
    # The figures, such as `needed` and `free`.
    details: dict[str, str | int] = {}


class NodeResult(msgspec.Struct):
    name: str
    # Empty if the node would take the pod.
    failures: list[NodeFailure]


class GroupResult(msgspec.Struct):
    name: str
    reason: str


class ClaimResult(msgspec.Struct):
    name: str
    state: str
    message: str


class WhyReport(msgspec.Struct, rename="camel", kw_only=True):
    # As Kind/namespace/name, or Kind/name.
    object: str = ""
    # Null if that cannot be known.
    waiting: bool | None
    wall: Wall | None
    code: str
    reason: str
    # As in `plan`: text, or YAML for `kubectl apply` whose comments explain it.
    fix: str | None = None
    steps: list[str] = []
    changes: list[Change] = []
    # The pod that `nodes`, `groups` and `claims` are about, as namespace/name.
    pod: str | None = None
    nodes: list[NodeResult] = []
    groups: list[GroupResult] = []
    claims: list[ClaimResult] = []
    # For a workload, its waiting pods by cause.
    causes: list[WaitingCause] = []
    scheduler_message: str | None = None
    # The last Warning Events.
    events: list[str] = []
    notes: list[str] = []
    unknown: list[str] = []

    @classmethod
    def of(cls, answer: Answer, *, waiting: bool | None = True) -> Self:
        return cls(
            waiting=waiting,
            wall=answer.wall,
            code=answer.code,
            reason=answer.reason,
            fix=answer.fix or None,
            changes=list(answer.changes),
        )

    @classmethod
    def not_waiting(cls, code: str, reason: str) -> Self:
        return cls.of(Answer(None, code, reason), waiting=False)

    def fixed_by(self, remedy: Remedy) -> Self:
        self.fix, self.steps, self.changes = remedy.fix or None, remedy.steps, list(remedy.changes)
        return self
