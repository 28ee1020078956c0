"""Finds the items whose selector matches a node, without trying every selector."""

from typing import Generic, TypeVar

from elbowroom.kube.objects.node import Node
from elbowroom.kube.selectors import LabelSelector, NodeSelector

T = TypeVar("T")
_Selector = LabelSelector | NodeSelector


class NodeIndex(Generic[T]):
    """Items, indexed by a label that their nodes must have, if any."""

    def __init__(self) -> None:
        self._by_label: dict[tuple[str, str] | None, list[tuple[_Selector, T]]] = {}

    def add(self, selector: _Selector, item: T) -> None:
        if isinstance(selector, LabelSelector):
            required = selector.requirements
        else:
            terms = selector.node_selector_terms
            required = terms[0].match_expressions if len(terms) == 1 else []
        exact = (x for x in required if x.operator == "In" and len(x.values) == 1)
        label = next(((x.key, x.values[0]) for x in exact), None)
        self._by_label.setdefault(label, []).append((selector, item))

    def of(self, node: Node) -> list[T]:
        labels = node.metadata.labels
        return [
            item
            for label in (*labels.items(), None)
            for x, item in self._by_label.get(label, ())
            if (x.matches(labels) if isinstance(x, LabelSelector) else x.matches(node.name, labels))
        ]
