"""The result of `doctor`. The fields are its JSON keys."""

from typing import Literal

import msgspec

from elbowroom.kube.meta import Object


class Finding(msgspec.Struct, frozen=True):
    id: str
    severity: Literal["error", "warning"]
    object: str
    message: str
    fix: str


class Diagnosis(msgspec.Struct):
    findings: list[Finding]
    # The checks that could not be made, and why not.
    unknown: list[str]


def error(id: str, object: str, message: str, fix: str) -> Finding:
    """Return a finding for something that is broken, or breaks at the next start, join or write."""
    return Finding(id, "error", object, message, fix)


def warning(id: str, object: str, message: str, fix: str) -> Finding:
    return Finding(id, "warning", object, message, fix)


def named(kind: str, item: Object) -> str:
    return f"{kind}/{item.key}"
