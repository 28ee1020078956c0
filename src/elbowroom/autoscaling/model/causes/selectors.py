"""Explains a nodeName, nodeSelector or node affinity that selects no node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

import msgspec

from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.cluster import wording
from elbowroom.cluster.changes import template_change
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import REQUIRED_AFFINITY, Pod
from elbowroom.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from elbowroom.scheduling.failures import Code

# By label key, the values that the nodes have.
_Values = Mapping[str, Collection[str]]
_SELECTOR, _AFFINITY = Code.NodeSelectorMismatch.name, Code.NodeAffinityMismatch.name
# A tenant can write any number of rules and values, and each is compared with every label.
_MOST_TRIED = 5


def explain(pod: Pod, nodes: Collection[Node], templates: Iterable[Node]) -> Explanation:
    """A label of the groups' `templates` is no typing error, even if no node has it yet."""
    names = [node.name for node in nodes]
    if (name := pod.spec.node_name) and name not in names:
        reason = f"the pod's nodeName {name} is no node{wording.did_you_mean(name, names)}"
        fix = "Correct the pod's nodeName, or remove it."
        return Explanation("placement", Code.NodeNameMismatch.name, reason, fix)
    values: dict[str, set[str]] = defaultdict(set)
    for node in (*nodes, *templates):
        for key, value in node.metadata.labels.items():
            values[key].add(value)
    selector = pod.spec.node_selector or {}
    for key, value in selector.items():
        if not any(node.metadata.labels.get(key) == value for node in nodes):
            return _missing_label(pod, key, value, dict(values))
    required = pod.spec.required_nodes
    if required and not any(required.matches(x.name, x.metadata.labels) for x in nodes):
        return _unmet_affinity(pod, required, dict(values))
    rules = [f"{key}={value}" for key, value in selector.items()]
    rules += ["the pod's node affinity"] * bool(required) + [f"nodeName {name}"] * bool(name)
    reason = f"no node matches all of {wording.listed(rules)}, though each matches some node"
    fix = "Remove one of these rules from the pod, or add a node that matches them all."
    return Explanation("placement", _SELECTOR, reason, fix)


def _missing_label(pod: Pod, key: str, value: str, values: _Values) -> Explanation:
    reason = f"no node has {key}={value}"
    if not (meant := _meant(key, value, values)):
        if others := sorted(set(values.get(key, ())) - {value}):
            reason += f"; the nodes have {key}={wording.listed(others, 5)}"
        fix = f"Change the pod's nodeSelector, or add a node with the label {key}={value}."
        return Explanation("placement", _SELECTOR, reason, fix)
    change = template_change(pod, {"nodeSelector": {key: None} | dict([meant])})
    fix = f"In the pod's nodeSelector, change {key}={value} to {'='.join(meant)}."
    return Explanation("placement", _SELECTOR, reason + _question(key, meant), fix, (change,))


def _unmet_affinity(pod: Pod, required: NodeSelector, values: _Values) -> Explanation:
    terms = required.node_selector_terms
    fix = "Change the pod's node affinity, or add a node that meets it."
    rules = (x for term in terms for x in term.match_expressions if x.operator == "In")
    for rule in islice(rules, _MOST_TRIED):
        unmet = not any(value in values.get(rule.key, ()) for value in rule.values)
        for value in rule.values[:_MOST_TRIED] if unmet else ():
            if meant := _meant(rule.key, value, values):
                return _mistyped_affinity(pod, required, rule, value, meant)
    shown = " or ".join(str(term) or "an empty term" for term in terms[:3]) or "no terms"
    reason = f"no node meets the pod's node affinity: {shown}"
    return Explanation("placement", _AFFINITY, reason, fix)


def _mistyped_affinity(
    pod: Pod, required: NodeSelector, rule: Requirement, value: str, meant: tuple[str, str]
) -> Explanation:
    right = Requirement(meant[0], "In", [meant[1] if x == value else x for x in rule.values])
    terms = [
        NodeSelectorTerm(
            [right if x is rule else x for x in term.match_expressions], term.match_fields
        )
        for term in required.node_selector_terms
    ]
    body = {
        "affinity": {"nodeAffinity": {REQUIRED_AFFINITY: msgspec.to_builtins(NodeSelector(terms))}}
    }
    reason = f"no node has {rule.key}={' or '.join(rule.values)}{_question(rule.key, meant)}"
    fix = f"In the pod's node affinity, change {rule.key}={value} to {'='.join(meant)}."
    return Explanation("placement", _AFFINITY, reason, fix, (template_change(pod, body),))


def _meant(key: str, value: str, values: _Values) -> tuple[str, str] | None:
    """Return the label that was probably meant, with a typing error in its value or its key."""
    if key in values:
        similar = None if value in values[key] else wording.mistyped(value, values[key])
        return (key, similar) if similar else None
    similar = wording.mistyped(key, [each for each in values if value in values[each]])
    return (similar, value) if similar else None


def _question(key: str, meant: tuple[str, str]) -> str:
    return f"; did you mean {meant[1] if meant[0] == key else '='.join(meant)}?"
