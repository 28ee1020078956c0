"""Assigns single addresses from pools in the order that Calico and Cilium do, and takes them back.

A node uses the free addresses of its own blocks, then claims a free block, then takes over another
node's empty block, and then borrows from other nodes' blocks.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from elbowroom.ipam.model.pod_ipam.pool import Claim, Pool


class Shortage(enum.Enum):
    NO_POOL = enum.auto()
    BLOCK_LIMIT = enum.auto()
    NO_BLOCK = enum.auto()
    NO_ADDRESS = enum.auto()


class Assignment(NamedTuple):
    pool: Pool
    # The node whose block has the address.
    holder: str


@dataclass
class Ledger:
    borrows: bool
    # For each node and IP family.
    max_blocks: int | None
    claims_blocks: bool = True

    def shortage(self, node: str, pools: Sequence[Pool]) -> Shortage | None:
        """Say why the node gets no address from the pools."""
        if not pools:
            return Shortage.NO_POOL
        if any(pool.spare.get(node, 0) > 0 for pool in pools):
            return None
        if self.max_blocks and sum(pool.held[node] for pool in pools) >= self.max_blocks:
            return Shortage.BLOCK_LIMIT
        if not self.claims_blocks:
            return Shortage.NO_BLOCK
        if self.borrows:
            return None if any(x.unclaimed or x.spare for x in pools) else Shortage.NO_ADDRESS
        return None if any(x.unclaimed or x.free_blocks for x in pools) else Shortage.NO_BLOCK

    def assign(self, node: str, pools: Sequence[Pool]) -> Assignment | None:
        if self.shortage(node, pools):
            return None
        holder = node
        pool = next((x for x in pools if x.spare.get(node, 0) > 0), None)
        if pool is None:
            pool = next((x for x in pools if x.unclaimed), None)
            pool = pool or next((x for x in pools if x.free_blocks), None)
            if pool:
                _claim(pool, node, pool.used[node] + 1)
            else:
                pool = next(x for x in pools if x.spare)
                holder = next(reversed(pool.spare))
        pool.add_spare(holder, -1)
        pool.used[holder] += 1
        while pool.unclaimed and pool.spare.get(node, 0) < wanted_spare(pool, pool.used[node]):
            _claim(pool, node, pool.used[node])
        return Assignment(pool, holder)

    def release(self, assignment: Assignment) -> list[Claim]:
        """Free the address. Give up and return the simulated claims that are no longer needed."""
        pool, holder = assignment
        pool.add_spare(holder, 1)
        pool.used[holder] -= 1
        claims, given_up = pool.claims.get(holder), []
        while (
            claims
            and pool.used[holder] < claims[-1].used
            and pool.spare.get(holder, 0) >= claims[-1].size
        ):
            given_up.append(claims.pop())
            size, former, _ = given_up[-1]
            pool.add_spare(holder, -size)
            pool.held[holder] -= 1
            if former is None:
                pool.unclaimed[size] += 1
            else:
                pool.add_spare(former, size)
                pool.held[former] += 1
                pool.reclaimable.append((former, size))
        return given_up

    def restore(self, assignment: Assignment, given_up: Sequence[Claim]) -> None:
        """Undo the last `release`."""
        for claim in reversed(given_up):
            _hold(assignment.pool, assignment.holder, claim)
        self.take_back(assignment)

    def take_back(self, assignment: Assignment) -> bool:
        """Undo the release of an address, unless another pod has it by now."""
        pool, holder = assignment
        if found := pool.spare.get(holder, 0) > 0:
            pool.add_spare(holder, -1)
            pool.used[holder] += 1
        return found


def wanted_spare(pool: Pool, used: int) -> int:
    """Count the free addresses that a node asks for. Cilium rounds its need up, and adds a step."""
    step = pool.preallocated
    return step and -used % step + step


def _claim(pool: Pool, node: str, used: int) -> None:
    # Which block comes next cannot be known, so count on the smallest.
    former, size = (None, min(pool.unclaimed)) if pool.unclaimed else pool.still_empty()[-1]
    _hold(pool, node, Claim(size, former, used))


def _hold(pool: Pool, node: str, claim: Claim) -> None:
    size, former, _ = claim
    if former is None:
        pool.unclaimed[size] -= 1
        if not pool.unclaimed[size]:
            del pool.unclaimed[size]
    else:
        pool.reclaimable.remove((former, size))
        pool.add_spare(former, -size)
        pool.held[former] -= 1
    pool.held[node] += 1
    pool.add_spare(node, size)
    pool.claims.setdefault(node, []).append(claim)
