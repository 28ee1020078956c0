"""The scheduler plug-in that gives each simulated pod an address from the CNI's pools.

kube-scheduler has no such check: it binds the pod, which then fails to start.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence

from elbowroom.ipam.model.pod_ipam.cni_pools import CniPools, Request, Shortfall
from elbowroom.ipam.model.pod_ipam.ledger import Assignment, Shortage
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod, PreFilterResult, Undo
from elbowroom.scheduling.node_info import NodeInfo

_CODES = {Shortage.BLOCK_LIMIT: Code.BlockLimit, Shortage.NO_POOL: Code.NoAddressPool}
# A pod, by its id(), on a node.
_Key = tuple[int, str]


class AddressFilter:
    def __init__(self, pools: CniPools) -> None:
        self.pools = pools
        # False while the scheduler adds the snapshot's pods, whose addresses are counted already.
        self.counting = False
        # True while a failed node's pods are removed. They keep their addresses.
        self.lost = False
        # One Pod object may stand for several replicas.
        self._assigned: dict[_Key, list[Sequence[Assignment]]] = {}
        # The addresses that the snapshot's pods have given up.
        self._released: dict[_Key, Sequence[Assignment]] = {}
        # By node, what it took for itself with its first simulated pod, and how many it has.
        self._own: dict[str, tuple[Sequence[Assignment], int]] = {}
        # A trial undoes its changes in reverse. Assigning anew might take another node's address.
        self._changes: list[tuple[_Key, int, Undo]] = []
        self._full_nodes: dict[tuple[Request, ...], int] = {}

    def pre_filter(self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim]) -> PreFilterResult:
        key = [([pool.name for pool in x.pools], x.named, x.problem) for x in self._requests(pod)]
        return PreFilterResult(None, key)

    def constraint_failures(self, pending: PendingPod, node: NodeInfo) -> Iterator[FilterFailure]:
        for request in self._requests(pending.pod):
            if not request.on(node.node):
                yield self._failure(Shortfall(request, (), Shortage.NO_POOL))

    def capacity_failures(self, pending: PendingPod, node: NodeInfo) -> Iterator[FilterFailure]:
        if found := self.shortfall(pending.pod, node):
            # A preempted placeholder leaves its address.
            short = found.shortage is not Shortage.NO_POOL
            if short and not node.victims(pending.pod_info):
                yield self._failure(found)

    def shortfall(self, pod: Pod, node: NodeInfo) -> Shortfall | None:
        if pod.spec.host_network:
            return None
        found = self.pools.assign(node.node, [*self._own_requests(node), *self._requests(pod)])
        if isinstance(found, Shortfall):
            return found
        self.pools.release(found)
        return None

    def full_nodes(self, pod: Pod) -> int:
        """Count the snapshot's nodes that have no free address of their own for such a pod."""
        requests = tuple(self._requests(pod))
        if requests not in self._full_nodes:
            self._full_nodes[requests] = sum(
                not all(any(name in pool.spare for pool in each.on(node)) for each in requests)
                for name, node in self.pools.nodes.items()
            )
        return self._full_nodes[requests]

    def count_pod(self, pod: Pod, node: NodeInfo, step: int) -> None:
        if not self.counting or pod.spec.host_network:
            return
        key = id(pod), node.name
        if self._changes and self._changes[-1][:2] == (key, -step):
            self._changes.pop()[2]()
        else:
            self._changes.append((key, step, (self._add if step > 0 else self._remove)(pod, node)))

    def reserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """`count_pod` does it, because DaemonSet pods need addresses too."""

    def unreserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """`count_pod` does it."""

    def remove_node(self, node: Node) -> Undo:
        return lambda: None

    def _requests(self, pod: Pod) -> Sequence[Request]:
        return () if pod.spec.host_network else self.pools.requests_of(pod)

    def _own_requests(self, node: NodeInfo) -> Sequence[Request]:
        is_new = node.name not in self._own and self.pools.is_new(node.node)
        return self.pools.own_requests(node.node) if is_new else ()

    def _add(self, pod: Pod, node: NodeInfo) -> Undo:
        key, undo = (id(pod), node.name), functools.partial(self._remove, pod, node)
        released = self._released.pop(key, None)
        if released is not None and all(map(self.pools.ledger.take_back, released)):
            return undo
        own, pods = self._own.get(node.name) or (self._take(node, self._own_requests(node)), 0)
        self._own[node.name] = own, pods + 1
        self._assigned.setdefault(key, []).append(self._take(node, self._requests(pod)))
        return undo

    def _take(self, node: NodeInfo, requests: Sequence[Request]) -> Sequence[Assignment]:
        found = self.pools.assign(node.node, requests)
        return () if isinstance(found, Shortfall) else found

    def _remove(self, pod: Pod, node: NodeInfo) -> Undo:
        key, ledger = (id(pod), node.name), self.pools.ledger
        stack, own = self._assigned.get(key), self._own.get(node.name)
        simulated = stack.pop() if stack else None
        if simulated is None or own is None:
            keeps = self.lost or not pod.spec.node_name
            freed = self._released[key] = [] if keeps else list(self._held_by(pod, node.name))
        elif own[1] > 1:
            freed, self._own[node.name] = list(simulated), (own[0], own[1] - 1)
        else:
            freed = [*self._own.pop(node.name)[0], *simulated]
        given_up = [(each, ledger.release(each)) for each in reversed(freed)]

        def undo() -> None:
            for each, claims in reversed(given_up):
                ledger.restore(each, claims)
            if simulated is None or own is None:
                self._released.pop(key, None)
            else:
                self._assigned[key].append(simulated)
                self._own[node.name] = own

        return undo

    def _held_by(self, pod: Pod, node: str) -> Iterator[Assignment]:
        """Yield the addresses of a running pod, taken to be in its node's own blocks."""
        for request in self._requests(pod):
            if pool := next((x for x in request.pools if x.used.get(node)), None):
                yield Assignment(pool, node)

    def _failure(self, shortfall: Shortfall) -> FilterFailure:
        details = {"cause": self.pools.cause(shortfall), "advice": self.pools.advice(shortfall)}
        return FilterFailure(code_of(shortfall), details)


def code_of(shortfall: Shortfall) -> Code:
    return _CODES.get(shortfall.shortage, Code.NoAddress)
