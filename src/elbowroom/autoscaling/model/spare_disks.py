"""Keeps the empty nodes that a Headroom needs for their free disk.

The Headroom's disk probe pod is deleted once such a node has joined. If the node were removed, a
new probe pod would cause another scale-up at once.
"""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Collection

from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES


class SpareDisks:
    def __init__(self, snapshot: Snapshot, leaving: Collection[str]) -> None:
        # For each Headroom and domain: the number of nodes required, and the nodes that qualify.
        self._required: list[tuple[int, set[str]]] = []
        nodes = [x for x in snapshot[ALL_NODES] if x.is_schedulable and x.name not in leaving]
        for headroom in snapshot[ALL_HEADROOMS]:
            if disk := headroom.spec.disk:
                by_domain = defaultdict(set)
                with contextlib.suppress(BadInput):
                    policy = HeadroomPolicy.of(headroom.spec)
                    for node in filter(policy.has_disk, filter(policy.tolerates, nodes)):
                        by_domain[policy.domain_of(node)].add(node.name)
                by_domain.pop(None, None)
                self._required += [(disk.nodes, names) for names in by_domain.values()]

    def needs(self, node: str) -> bool:
        return any(node in names and len(names) <= least for least, names in self._required)

    def copy(self) -> "SpareDisks":
        other = copy.copy(self)
        other._required = [(least, set(names)) for least, names in self._required]
        return other

    def try_release(self, node: str) -> bool:
        """Stop counting the node and return True, unless a Headroom needs it."""
        if self.needs(node):
            return False
        for _, names in self._required:
            names.discard(node)
        return True
