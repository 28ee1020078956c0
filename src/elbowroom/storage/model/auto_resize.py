"""Reads the annotations that say when a PVC is expanded automatically, and to what size."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from elbowroom.api.common import GROUP
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput

LIMIT, THRESHOLD, STEP = ANNOTATIONS = [f"{GROUP}/grow-{word}" for word in ("limit", "at", "by")]


@dataclass(frozen=True)
class AutoResizePolicy:
    limit: int
    threshold_percent: int
    # One of these two is set.
    step_bytes: int
    step_percent: int

    def next_size(self, size: int, unit: int) -> int:
        """Return the size after one step, in whole units. It is `size` at or above the limit."""
        step = max(1, self.step_bytes or size * self.step_percent // 100)
        return max(size, min(-(-(size + step) // unit), self.limit // unit) * unit)


def is_enabled(annotations: Mapping[str, str]) -> bool:
    return any(key in annotations for key in ANNOTATIONS)


def policy_of(annotations: Mapping[str, str]) -> AutoResizePolicy:
    if LIMIT not in annotations:
        raise BadInput(f"annotation {LIMIT} is missing: say how large the claim may get")
    step = annotations.get(STEP, "20%").strip()
    by = (0, _percent(STEP, step, 1000)) if step.endswith("%") else (_size(STEP, step), 0)
    threshold = _percent(THRESHOLD, annotations.get(THRESHOLD, "80%"), 99)
    return AutoResizePolicy(_size(LIMIT, annotations[LIMIT]), threshold, *by)


def _percent(key: str, text: str, most: int) -> int:
    match = re.fullmatch(r"([0-9]{1,4}) ?%", text.strip())
    if not match or not 1 <= int(match[1]) <= most:
        raise BadInput(f"annotation {key}: {text!r} is not a percentage from 1% to {most}%")
    return int(match[1])


def _size(key: str, text: str) -> int:
    try:
        size = quantity.value(text)
    except BadInput:
        size = 0
    # A bare 20 is far more likely a percentage without its sign.
    if size < 2**20:
        raise BadInput(f"annotation {key}: {text!r} is not a size such as 10Gi")
    return size
