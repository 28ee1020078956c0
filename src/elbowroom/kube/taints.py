import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from elbowroom.kube.meta import Struct

EFFECTS = ["NoSchedule", "PreferNoSchedule", "NoExecute"]
_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Taint(Struct):
    key: Annotated[str, Meta(description="The taint's key.")]
    effect: Annotated[
        str, Meta(description="What it does to other pods.", extra_json_schema={"enum": EFFECTS})
    ]
    value: Annotated[str, Meta(description="The taint's value.")] = ""


class Toleration(Struct):
    key: Annotated[str, Meta(description="The taint's key. If empty, every key.")] = ""
    operator: Annotated[
        str, Meta(description="Equal if absent.", extra_json_schema={"enum": ["Equal", "Exists"]})
    ] = ""
    value: Annotated[str, Meta(description="The value that Equal asks for.")] = ""
    effect: Annotated[
        str,
        Meta(description="If empty, every effect.", extra_json_schema={"enum": ["", *EFFECTS]}),
    ] = ""
    toleration_seconds: Annotated[
        int | None, Meta(description="How long a NoExecute taint is tolerated.")
    ] = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and self._accepts(taint.value)
        )

    def _accepts(self, value: str) -> bool:
        if self.operator in ("Gt", "Lt"):
            found, bound = _int64(value), _int64(self.value)
            if found is None or bound is None:
                return False
            return found > bound if self.operator == "Gt" else found < bound
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == value)


def _int64(text: str) -> int | None:
    return int(text) if _DECIMAL.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


def tolerates_all(taints: Iterable[Taint], tolerations: Iterable[Toleration]) -> bool:
    """Whether the scheduler would put a pod with these tolerations on a node with these taints."""
    tolerations = tuple(tolerations)
    return all(
        taint.effect == "PreferNoSchedule" or any(each.tolerates(taint) for each in tolerations)
        for taint in taints
    )
