"""The supply of a CNI that assigns addresses from pools of its own."""

import abc
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.cluster_network import NetworkProblem
from elbowroom.ipam.model.pod_ipam.ledger import Assignment, Ledger, Shortage, wanted_spare
from elbowroom.ipam.model.pod_ipam.pool import Pool
from elbowroom.ipam.model.pod_ipam.supply import Grant, Ipam, RangeReport, Refusal, Unit, Usage
from elbowroom.kube.cidr import Block, family_name
from elbowroom.kube.meta import PLANNED, ObjectMeta
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import Pod

ANY_NODE = Node(ObjectMeta("(next)", uid=f"{PLANNED}(next)"))


class Request(NamedTuple):
    """The need for one address, and the pools that may meet it."""

    width: int
    pools: tuple[Pool, ...]
    # Whether the pools are asked for by name, which overrides their node selectors.
    named: bool = False
    # Why there is no pool.
    problem: str = ""

    def on(self, node: Node) -> Sequence[Pool]:
        if self.named or node is ANY_NODE:
            return self.pools
        return [pool for pool in self.pools if pool.selects_node(node.metadata.labels)]


class Shortfall(NamedTuple):
    request: Request
    pools: Sequence[Pool]
    shortage: Shortage


class CniPools(abc.ABC):
    """What Calico and Cilium share. A subclass says which pools a pod and a node draw on."""

    name: ClassVar[Ipam]
    # The program that hands out blocks.
    allocator: ClassVar[str]

    def __init__(
        self, snapshot: Snapshot, pools: Sequence[Pool], widths: Sequence[int], ledger: Ledger
    ) -> None:
        self.pools = pools
        # The IP families of which each pod gets an address.
        self.widths = widths
        self.ledger = ledger
        self.nodes = {node.name: node for node in snapshot[ALL_NODES]}
        self.notes: list[str] = []
        # The blocks that nodes hold outside every pool.
        self.stray_blocks: list[Block] = []
        # Whether the addresses in use are known, and not only the blocks.
        self.counts_addresses = True
        # Why no block is handed out although some are free, with the fix.
        self.stalled: str | None = None

    @abc.abstractmethod
    def requests_of(self, pod: Pod | None) -> Sequence[Request]:
        """Return a pod's request for each IP family. None stands for an ordinary pod."""

    @abc.abstractmethod
    def own_requests(self, node: Node) -> Sequence[Request]:
        """Return the requests that a new node makes for itself."""

    @abc.abstractmethod
    def advice(self, shortfall: Shortfall) -> str:
        """Say in a few words how to end the shortfall."""

    @property
    def unit(self) -> Unit:
        return "addresses" if self.ledger.borrows else "blocks"

    def ranges(self) -> list[RangeReport]:
        by_name: dict[str, list[Pool]] = {}
        for pool in self.pools:
            by_name.setdefault(pool.name, []).append(pool)
        return list(map(self._report, by_name.values()))

    def usage(self) -> Usage:
        """Return the figures of the family that has the least left, for ordinary pods."""
        usages = (self._usage(each.pools, each.width) for each in self.requests_of(None))
        return min(usages, key=self._left, default=Usage(0, 0, 0, 0))

    def warnings(self) -> list[str]:
        return self.notes

    def held_blocks(self) -> Iterator[tuple[Block, str]]:
        return (each for pool in self.pools for each in pool.blocks)

    def lacks_addresses(self, node: Node) -> bool:
        if node.terminating or any(pool.held.get(node.name) for pool in self.pools):
            return False
        # A tainted node that no pool selects is meant to run no pod that needs an address.
        return not node.spec.taints or all(each.on(node) for each in self.requests_of(None))

    def choose(self, node: Node) -> Grant | Refusal:
        assigned, answer = self._start(node)
        self.release(assigned)
        return answer

    def reserve(self, node: Node) -> Grant | Refusal:
        return self._start(node)[1]

    def waiting(self, nodes: Iterable[Node]) -> dict[str, Grant | Refusal]:
        answers: dict[str, Grant | Refusal] = {}
        taken: list[Assignment] = []
        for node in sorted(filter(self.lacks_addresses, nodes), key=lambda node: node.name):
            assigned, answer = self._start(node)
            taken += assigned
            if isinstance(answer, Refusal) or self.waits_for_block(node):
                answers[node.name] = answer
        self.release(taken)
        return answers

    def waits_for_block(self, node: Node) -> bool:
        """Whether a node without a block should have one already."""
        return True

    def remaining_nodes(self, like: Node | None) -> tuple[int, Refusal]:
        """Count nodes that each use as much as today's median node. The last may get less."""
        node = like or ANY_NODE
        if isinstance(answer := self.choose(node), Refusal):
            return 0, answer
        request, count = min(self.nodes_served(node).items(), key=lambda pair: pair[1])
        shortage = Shortage.NO_ADDRESS if self.ledger.borrows else Shortage.NO_BLOCK
        return max(count, 1), self.refusal(Shortfall(request, request.on(node), shortage))

    def assign(self, node: Node, requests: Iterable[Request]) -> list[Assignment] | Shortfall:
        """Assign an address for each request, or none at all."""
        assigned: list[Assignment] = []
        for request in requests:
            pools = request.on(node)
            if shortage := self.ledger.shortage(node.name, pools):
                self.release(assigned)
                return Shortfall(request, pools, shortage)
            assigned += filter(None, [self.ledger.assign(node.name, pools)])
        return assigned

    def release(self, assigned: Sequence[Assignment]) -> None:
        for each in reversed(assigned):
            self.ledger.release(each)

    def shortfall(self, node: Node, pod: Pod | None = None) -> Shortfall | None:
        """Say why one more pod would get no address on the node."""
        found = self._assign_to_pod(node, pod)
        if isinstance(found, Shortfall):
            return found
        self.release(found)
        return None

    def forget(self, pod: Pod) -> None:
        """Stop counting a pod that has a node, if it was counted without proof of an address."""
        return

    def is_new(self, node: Node) -> bool:
        """Whether the node has yet to take the addresses that it needs for itself."""
        return not any(pool.held.get(node.name) for pool in self.pools)

    def cause(self, shortfall: Shortfall) -> str:
        request, pools, shortage = shortfall
        if shortage is Shortage.NO_POOL:
            family = family_name(request.width)
            return request.problem or f"no enabled {family} pool selects this node"
        where = f"{pools[0].kind} {wording.listed([pool.name for pool in pools], 3)}"
        if shortage is Shortage.BLOCK_LIMIT:
            most = wording.counted(self.ledger.max_blocks or 0, "block")
            return f"the node may hold only {most} of {where}, and has no free address left"
        if shortage is Shortage.NO_ADDRESS:
            return f"no free address in {where}"
        sizes = " or ".join(sorted({f"/{pool.mask}" for pool in pools}))
        return self.stalled or f"no free {sizes} in {where}"

    def refusal(self, shortfall: Shortfall) -> Refusal:
        return Refusal(f"{self.cause(shortfall)}: {self.advice(shortfall)}")

    def demand(self, pools: Sequence[Pool]) -> int:
        """Return the addresses, or else blocks, that the median node holds of the pools."""
        totals: Counter[str] = Counter()
        for pool in pools:
            totals.update(pool.used if self.ledger.borrows else pool.held)
        known = [count for name, count in totals.items() if count and name in self.nodes]
        return statistics.median_low(known) if known else 0

    def nodes_served(self, node: Node, pod: Pod | None = None) -> dict[Request, int]:
        """Count the nodes that there is room for, by each request of a pod or a new node."""
        served = {each: self._with_pods(each.on(node), node) for each in self.requests_of(pod)}
        for_pods = {pool for each in served for pool in each.on(node)}
        for request in self.own_requests(node):
            if for_pods.isdisjoint(request.pools):
                served[request] = self._without_pods(request.pools, node)
        return served

    def first_blocks(self, pool: Pool, node: Node) -> int:
        """Count the blocks that a new node holds once it runs its first pod."""
        least = 1 + self._own_addresses([pool], node)
        return -(-(least + wanted_spare(pool, least)) // pool.block_addresses)

    def _with_pods(self, pools: Sequence[Pool], node: Node) -> int:
        if not pools:
            return 0
        least = 1 + self._own_addresses(pools, node)
        # The pods of a disabled pool move to these. Those of other pools do not.
        family = [pool for pool in self.pools if pool.width == pools[0].width and pool.has_pods]
        usual = self.demand([x for x in family if x in pools or x.refusal]) or self.demand(family)
        if self.ledger.borrows:
            # Before any node has an address, a node is taken to need one block.
            each = max(least, usual or min(x.block_addresses for x in pools))
            return max(0, (sum(map(self._free_addresses, pools)) - least) // each + 1)
        count = rest = 0
        for pool in pools:
            blocks = max(usual, self.first_blocks(pool, node))
            blocks = min(blocks, self.ledger.max_blocks or blocks)
            count += pool.free_blocks // blocks
            rest += pool.free_blocks % blocks * pool.block_addresses
        return count + (rest >= least)

    def _without_pods(self, pools: Sequence[Pool], node: Node) -> int:
        """Count for pools that a node needs only for itself, such as one for tunnels."""
        own = self._own_addresses(pools, node)
        if self.ledger.borrows:
            return sum(x.unclaimed_addresses + sum(x.spare.values()) for x in pools) // (own or 1)
        each = (-(-max(own, pool.preallocated) // pool.block_addresses) for pool in pools)
        blocks = max(1, self.demand(pools), *each)
        return -(-sum(pool.free_blocks for pool in pools) // blocks)

    def _own_addresses(self, pools: Sequence[Pool], node: Node) -> int:
        return sum(any(x in pools for x in each.pools) for each in self.own_requests(node))

    def _assign_to_pod(self, node: Node, pod: Pod | None) -> list[Assignment] | Shortfall:
        own = self.own_requests(node) if self.is_new(node) else ()
        return self.assign(node, [*own, *self.requests_of(pod)])

    def _start(self, node: Node) -> tuple[list[Assignment], Grant | Refusal]:
        found = self._assign_to_pod(node, None)
        if isinstance(found, Shortfall):
            return [], self.refusal(found)
        return found, Grant(found[-1].pool.name, self.allocator)

    def _free_addresses(self, pool: Pool) -> int:
        if pool.refusal:
            return 0
        if self.ledger.borrows:
            return pool.unclaimed_addresses + sum(pool.spare.values())
        own = sum(count for node, count in pool.spare.items() if node in self.nodes)
        if not self.ledger.claims_blocks:
            return own
        others = sum(size for node, size in pool.still_empty() if node not in self.nodes)
        return own + others + pool.unclaimed_addresses

    def _usage(self, open_pools: Sequence[Pool], width: int) -> Usage:
        """Sum what is free in `open_pools`, and what is used there and in disabled pools."""
        closed = (x for x in self.pools if x.width == width and x.refusal and x.has_pods)
        return self._sum(open_pools, [*open_pools, *closed])

    def _sum(self, free: Sequence[Pool], used: Sequence[Pool]) -> Usage:
        claimable = (x for x in free if not x.refusal and self.ledger.claims_blocks)
        free_blocks = sum(pool.free_blocks for pool in claimable)
        usage = Usage(sum(len(pool.blocks) for pool in used), free_blocks)
        if not self.counts_addresses:
            return usage
        return usage._replace(
            used_addresses=sum(pool.used.total() for pool in used),
            free_addresses=sum(map(self._free_addresses, free)),
        )

    def _left(self, usage: Usage) -> int:
        return (usage.free_addresses or 0) if self.ledger.borrows else usage.free_blocks

    def _report(self, families: Sequence[Pool]) -> RangeReport:
        """Report one object of the CNI. Of two families, the one with the least left counts."""
        first, usages = families[0], [self._sum([pool], [pool]) for pool in families]
        usage = min(usages, key=self._left)
        left = wording.number(self._left(usage))
        state = first.refusal or NetworkProblem(
            "Ready" if self._left(usage) else "Full", f"{left} {self.unit} are free"
        )
        free = [each.free_addresses for each in usages if each.free_addresses is not None]
        return RangeReport(
            name=first.name,
            kind=first.kind,
            cidrs=[str(cidr) for pool in families for cidr in pool.cidrs],
            block_size=",".join(f"/{pool.mask}" for pool in families for _ in pool.cidrs),
            nodes=len({node for pool in families for _, node in pool.blocks if node}),
            free_blocks=usage.free_blocks,
            ready=first.refusal is None,
            state=state.reason,
            message=state.message,
            used_blocks=usage.used_blocks,
            used_addresses=usage.used_addresses,
            free_addresses=min(free, default=None),
        )
