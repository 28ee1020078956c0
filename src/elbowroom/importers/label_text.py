"""Parses label selectors in the form that `kubectl -l` takes."""

import re

from elbowroom.kube.errors import BadInput
from elbowroom.kube.selectors import LabelSelector, Requirement

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_REQUIREMENT = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[^\s!=(),]+)"
    r"(?:\s*(?P<sign>==|=|!=)\s*(?P<value>\S*)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?"
)


def parse(text: str) -> LabelSelector:
    selector = LabelSelector()
    for part in _COMMA_OUTSIDE_BRACKETS.split(text) if text.strip() else ():
        if "<" in part or ">" in part:
            raise BadInput(f"{part.strip()!r}: a nodeSelector cannot compare numbers: list them")
        found = _REQUIREMENT.fullmatch(part.strip())
        if not found or (found["absent"] and (found["sign"] or found["set"])):
            raise BadInput(f"{part.strip()!r} is not a label selector")
        key = found["key"]
        if found["sign"] in ("=", "==") and key not in selector.match_labels:
            selector.match_labels[key] = found["value"]
            continue
        if found["sign"]:
            operator, values = "NotIn" if found["sign"] == "!=" else "In", [found["value"]]
        elif found["set"]:
            operator = "In" if found["set"] == "in" else "NotIn"
            values = [value.strip() for value in found["values"].split(",")]
        else:
            operator, values = "DoesNotExist" if found["absent"] else "Exists", []
        selector.match_expressions.append(Requirement(key, operator, values))
    return selector
