"""The result of `doctor`. The fields are its JSON keys."""

from collections import Counter
from collections.abc import Collection
from typing import Literal

import msgspec

from elbowroom.cluster.wording import counted
from elbowroom.kube.meta import Object

Severity = Literal["error", "warning"]


class Finding(msgspec.Struct, frozen=True):
    id: str
    severity: Severity
    object: str
    message: str
    fix: str


class Diagnosis(msgspec.Struct):
    findings: list[Finding]
    # The checks that could not be made, and why not.
    unknown: list[str]
    # For each id of `--ignore` that was found, how many findings are left out.
    ignored: dict[str, int] = {}

    def without(self, ids: Collection[str]) -> "Diagnosis":
        ignored = Counter(each.id for each in self.findings if each.id in ids)
        kept = [each for each in self.findings if each.id not in ids]
        return Diagnosis(kept, self.unknown, dict(ignored))

    def fails_on(self, least: Severity) -> bool:
        return any(least in ("warning", each.severity) for each in self.findings)

    @property
    def summary(self) -> str:
        errors = sum(each.severity == "error" for each in self.findings)
        if self.findings:
            return (
                f"{counted(errors, 'error')} and {counted(len(self.findings) - errors, 'warning')}."
            )
        other = "other " if self.ignored else ""
        return f"No {other}finding{' in what could be checked' if self.unknown else ''}."

    @property
    def ignored_summary(self) -> str:
        ids = ", ".join(f"{count:,} {id}" for id, count in self.ignored.items())
        return ids and f"Ignored {counted(sum(self.ignored.values()), 'finding')}: {ids}."


def error(id: str, object: str, message: str, fix: str) -> Finding:
    """Return a finding for something that is broken, or breaks at the next start, join or write."""
    return Finding(id, "error", object, message, fix)


def warning(id: str, object: str, message: str, fix: str) -> Finding:
    return Finding(id, "warning", object, message, fix)


def named(kind: str, item: Object) -> str:
    return f"{kind}/{item.key}"
