"""The empty nodes that a Headroom needs for their free disk.

Its probe has gone once such a node has come, and would buy it back at once.
"""

import contextlib
from collections import defaultdict
from collections.abc import Collection

from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.proportional import is_schedulable
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES


class SpareDisks:
    def __init__(self, snapshot: Snapshot, leaving: Collection[str]) -> None:
        # For each Headroom and domain: how many nodes it asks for, and those that have the room.
        self._reserves: list[tuple[int, set[str]]] = []
        nodes = [x for x in snapshot[ALL_NODES] if is_schedulable(x) and x.name not in leaving]
        for headroom in snapshot[ALL_HEADROOMS]:
            if disk := headroom.spec.disk:
                roomy = defaultdict(set)
                with contextlib.suppress(BadInput):
                    policy = HeadroomPolicy.of(headroom.spec)
                    for node in filter(policy.has_disk, filter(policy.tolerates, nodes)):
                        roomy[policy.domain_of(node)].add(node.name)
                roomy.pop(None, None)
                self._reserves += [(disk.nodes, names) for names in roomy.values()]

    def give_up(self, node: str) -> bool:
        """Whether the node can be spared. If so, it no longer counts."""
        if any(node in names and len(names) <= least for least, names in self._reserves):
            return False
        for _, names in self._reserves:
            names.discard(node)
        return True
