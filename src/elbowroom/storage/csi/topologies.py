"""Matches nodes to CSI topologies, of which the sidecar may send one for every node."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from elbowroom.kube.objects.node import Node


def ranked(nodes: Iterable[Node], topologies: Iterable[Any]) -> dict[str, int]:
    """By name, in their own order: the nodes in any topology, each with the place of its first."""
    by_keys: dict[tuple[str, ...], dict[tuple[str | None, ...], int]] = defaultdict(dict)
    for place, topology in enumerate(topologies):
        keys = tuple(sorted(topology.segments))
        by_keys[keys].setdefault(tuple(topology.segments[key] for key in keys), place)
    ranks = {}
    for node in nodes:
        labels = node.metadata.labels
        found = (places.get(tuple(map(labels.get, keys))) for keys, places in by_keys.items())
        if matches := [each for each in found if each is not None]:
            ranks[node.name] = min(matches)
    return ranks
