"""How node-ipam-controller reads a ClusterCIDR, where that differs from how Elbowroom does."""

from elbowroom.kube.objects.node import Node
from elbowroom.model.addresses.block import parse_valid
from elbowroom.model.addresses.ranges import Range


def holds(range: Range, node: Node) -> bool:
    """Whether, at its start, it would count the node's blocks as taken from this ClusterCIDR."""
    if range.selector:
        # It asks for every term, and looks for fields among the labels.
        terms = range.selector.node_selector_terms
        requirements = (each for term in terms for each in term.requirements)
        if range.terminating or not all(x.matches(node.metadata.labels) for x in requirements):
            return False
    return all(map(range.overlaps, parse_valid(node.pod_cidrs)))
