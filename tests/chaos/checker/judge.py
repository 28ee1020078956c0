import time

from tests.chaos.checker import (
    blocks,
    cks,
    machines,
    moves,
    packing,
    restored,
    sizes,
    spending,
    volumes,
)


class Judge:
    def __init__(self):
        self._ports = {}
        self._joined = set()
        self._began = time.monotonic()

    def always(self, world):
        """What may not be so at any moment."""
        return [
            *blocks.always(world),
            *volumes.always(world),
            *moves.always(world),
            *machines.always(world, self._ports),
            *cks.always(world),
            *spending.always(world, self._joined, time.monotonic() - self._began),
        ]

    def at_rest(self, world):
        """What may be so only while faults or changes go on."""
        parts = (blocks, volumes, moves, machines, cks, packing, sizes, spending)
        return [violation for part in parts for violation in part.at_rest(world)]

    def after_a_restore(self, world):
        """Both lists, for a cluster whose etcd was restored."""
        return [*restored.always(world, self._ports)], [*restored.at_rest(world)]
