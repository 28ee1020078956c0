"""Matches nodes to CSI topologies, of which the sidecar may send one for every node."""

from collections import defaultdict
from collections.abc import Iterable

from elbowroom.kube.objects.node import Node
from elbowroom.rpc import csi_pb2 as pb


def ranked(nodes: Iterable[Node], topologies: Iterable[pb.Topology]) -> dict[str, int]:
    """Map the name of each node that is in some topology to the index of its first topology."""
    by_keys: dict[tuple[str, ...], dict[tuple[str | None, ...], int]] = defaultdict(dict)
    for index, topology in enumerate(topologies):
        keys = tuple(sorted(topology.segments))
        by_keys[keys].setdefault(tuple(topology.segments[key] for key in keys), index)
    ranks = {}
    for node in nodes:
        labels = node.metadata.labels
        found = (indexes.get(tuple(map(labels.get, keys))) for keys, indexes in by_keys.items())
        if matches := [each for each in found if each is not None]:
            ranks[node.name] = min(matches)
    return ranks
