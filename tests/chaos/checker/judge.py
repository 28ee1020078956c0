import time

from tests.chaos.checker import blocks, machines, moves, packing, sizes, spending, volumes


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
            *spending.always(world, self._joined, time.monotonic() - self._began),
        ]

    def at_rest(self, world):
        """What may be so only while faults or changes go on."""
        parts = (blocks, volumes, moves, machines, packing, sizes, spending)
        return [violation for part in parts for violation in part.at_rest(world)]
