"""Label and node selectors, with the meaning that Kubernetes gives them."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated

from msgspec import Meta

from elbowroom.kube.meta import Struct

Labels = Mapping[str, str]

_SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NODE_OPERATORS = (*_SET_OPERATORS, "Gt", "Lt")
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(f"(?:{_NAME})?")
_INTEGER = re.compile(r"(?=[0-9])0*+([0-9]{0,19})")


def _integer(text: str) -> int | None:
    """Parse a label value as an int64, or return None. No label value starts with a sign."""
    digits = _INTEGER.fullmatch(text) if _VALUE.fullmatch(text) else None
    return number if digits and (number := int(digits[1] or 0)) < 2**63 else None


def label_problem(key: str, value: str = "") -> str | None:
    if not _KEY.fullmatch(key):
        return f"{key!r} is not a valid label key"
    if not _VALUE.fullmatch(value):
        return f"{value!r} is not a valid label value"
    return None


class Requirement(Struct):
    key: Annotated[str, Meta(description="The label to test.")]
    operator: Annotated[
        str, Meta(description="How to test it.", extra_json_schema={"enum": list(_SET_OPERATORS)})
    ]
    values: Annotated[list[str], Meta(description="The values for In and NotIn.")] = []

    def matches(self, labels: Labels) -> bool:
        found = labels.get(self.key)
        match self.operator:
            case "In":
                return found in self.values
            case "NotIn":
                return found not in self.values
            case "Exists":
                return found is not None
            case "DoesNotExist":
                return found is None
            case "Gt" | "Lt" if found is not None and len(self.values) == 1:
                number, bound = _integer(found), _integer(self.values[0])
                if number is None or bound is None:
                    return False
                return number > bound if self.operator == "Gt" else number < bound
        return False

    def problem(self, operators: tuple[str, ...]) -> str | None:
        if self.operator not in operators:
            return f"operator {self.operator!r} is not one of {', '.join(operators)}"
        if self.operator in ("In", "NotIn") and not self.values:
            return f"operator {self.operator} needs values"
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            return f"operator {self.operator} takes no values"
        if self.operator in ("Gt", "Lt") and not (
            len(self.values) == 1 and _integer(self.values[0]) is not None
        ):
            return f"operator {self.operator} needs exactly one whole number from 0 to 2^63 - 1"
        return None

    def label_problem(self, operators: tuple[str, ...]) -> str | None:
        syntax = (label_problem(self.key, value) for value in self.values or [""])
        return self.problem(operators) or next(filter(None, syntax), None)

    def __str__(self) -> str:
        """Format the requirement as `kubectl -l` takes it."""
        values = ",".join(sorted(self.values))
        forms = {"Exists": "{key}", "DoesNotExist": "!{key}", "Gt": "{key}>{values}"}
        forms |= {"Lt": "{key}<{values}", "NotIn": "{key} notin ({values})"}
        return forms.get(self.operator, "{key} in ({values})").format(key=self.key, values=values)


class NodeSelectorTerm(Struct):
    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []

    @property
    def requirements(self) -> list[Requirement]:
        return self.match_expressions + self.match_fields

    def matches(self, node_name: str, labels: Labels) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.matches(labels) for each in self.match_expressions)
            and all(each.matches({"metadata.name": node_name}) for each in self.match_fields)
        )

    def __str__(self) -> str:
        return ",".join(map(str, sorted(self.requirements, key=lambda each: each.key)))


class NodeSelector(Struct):
    """Matches when any one term does. An empty term matches nothing."""

    node_selector_terms: list[NodeSelectorTerm] = []

    def matches(self, node_name: str, labels: Labels) -> bool:
        return any(term.matches(node_name, labels) for term in self.node_selector_terms)

    def problems(self, path: str) -> Iterator[str]:
        for number, term in enumerate(self.node_selector_terms):
            where = f"{path}.nodeSelectorTerms[{number}]"
            for index, each in enumerate(term.match_expressions):
                if problem := each.label_problem(_NODE_OPERATORS):
                    yield f"{where}.matchExpressions[{index}]: {problem}"
            for index, each in enumerate(term.match_fields):
                if each.key != "metadata.name":
                    yield f"{where}.matchFields[{index}]: the key must be metadata.name"
                elif problem := each.problem(("In", "NotIn")):
                    yield f"{where}.matchFields[{index}]: {problem}"


_VALUES_RULE = {
    "rule": "self.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values) && size(e.values) > 0))",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}


class LabelSelector(Struct):
    """Matches when every requirement does, so an empty one matches everything."""

    match_labels: Annotated[dict[str, str], Meta(description="Labels that must all be set.")] = {}
    match_expressions: Annotated[
        list[Requirement],
        Meta(
            description="Requirements that must all hold.",
            extra_json_schema={"maxItems": 64, "x-kubernetes-validations": [_VALUES_RULE]},
        ),
    ] = []

    @property
    def requirements(self) -> list[Requirement]:
        equalities = [Requirement(key, "In", [value]) for key, value in self.match_labels.items()]
        return equalities + self.match_expressions

    def matches(self, labels: Labels) -> bool:
        return all(labels.get(key) == value for key, value in self.match_labels.items()) and all(
            each.matches(labels) for each in self.match_expressions
        )

    def problems(self, path: str) -> Iterator[str]:
        for key, value in self.match_labels.items():
            if problem := label_problem(key, value):
                yield f"{path}.matchLabels: {problem}"
        for index, each in enumerate(self.match_expressions):
            if problem := each.label_problem(_SET_OPERATORS):
                yield f"{path}.matchExpressions[{index}]: {problem}"
