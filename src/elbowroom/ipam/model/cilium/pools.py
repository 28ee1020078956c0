"""Counts the pools of Cilium's cluster-pool and multi-pool modes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from elbowroom.cluster import components, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.cilium import kinds
from elbowroom.ipam.model.cilium.config import (
    blocks_of,
    check_complete,
    check_default_pool,
    check_disjoint,
    cidr_key,
    cluster_pools,
    enabled_widths,
    helm_key,
    pools_of,
)
from elbowroom.ipam.model.pod_ipam.cni_pools import CniPools, Request, Shortfall
from elbowroom.ipam.model.pod_ipam.ledger import Assignment, Ledger, Shortage
from elbowroom.ipam.model.pod_ipam.pool import Pool, UnknownPools
from elbowroom.kube.cidr import IPV4, IPV6, family_name
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.cluster import ConfigMap
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.scheduling.scheduler import ALL_NAMESPACES

_PREFIX = "ipam.cilium.io/"
_POOL, _MUST_MATCH = f"{_PREFIX}ip-pool", f"{_PREFIX}require-pool-match"
_POOL_OF = {IPV4: f"{_PREFIX}ipv4-pool", IPV6: f"{_PREFIX}ipv6-pool"}
HELM_RELEASE = "meta.helm.sh/release-name"
ANNOTATIONS = (_POOL, _MUST_MATCH, *_POOL_OF.values(), HELM_RELEASE)


class CiliumPools(CniPools):
    name = "cilium"
    allocator = "cilium-operator"

    def __init__(self, snapshot: Snapshot, config: ConfigMap) -> None:
        self.config, data = config, config.data
        self.is_multi_pool = data.get("ipam") == kinds.MULTI_POOL
        check_complete(snapshot, multi_pool=self.is_multi_pool)
        self.objects = {x.name: x for x in snapshot[kinds.POOLS]} if self.is_multi_pool else {}
        self.default = data.get("ipam-default-ip-pool") or "default"
        steps = self._steps() if self.is_multi_pool else {}
        # By name, why a CiliumPodIPPool gives no addresses.
        self._refused: dict[str, str] = {}
        if self.is_multi_pool:
            check_default_pool(snapshot, self.default)
            pools = list(self._multi_pools(steps))
        else:
            self.default, pools = kinds.CLUSTER_POOL, list(cluster_pools(data))
        widths = enabled_widths(data, {pool.width for pool in pools if pool.name == self.default})
        pools = [pool for pool in pools if pool.width in widths]
        check_disjoint(pools)
        self._by_name = {(pool.name, pool.width): pool for pool in pools}
        if not self.is_multi_pool and (
            lacking := [x for x in widths if not self._default(x).pools]
        ):
            raise UnknownPools(f"ConfigMap {config.key} has no {cidr_key(lacking[0])}")
        ledger = Ledger(borrows=False, max_blocks=None if self.is_multi_pool else 1)
        super().__init__(snapshot, pools, widths, ledger)
        self.notes += self._refused.values()
        self._namespaces = {each.name: each for each in snapshot[ALL_NAMESPACES]}
        self._selecting = [
            x for x in self.objects.values() if x.spec.pod_selector or x.spec.namespace_selector
        ]
        self._ordinary = list(map(self._default, widths))
        # The agent does not start until it has a block of each pool that it pre-allocates from.
        ahead = (name for name, step in steps.items() if step and name != self.default)
        self._ahead = [self._named(width, name) for name in ahead for width in widths]
        # The router's address, and those of the health endpoint and of Envoy's ingress.
        health = data.get("enable-endpoint-health-checking", "true")
        health = health if components.is_on(data.get("enable-health-checking", "true")) else ""
        self.own_addresses = 1 + sum(
            map(components.is_on, (health, data.get("enable-envoy-config")))
        )
        self._fill(snapshot)

    def requests_of(self, pod: Pod | None) -> Sequence[Request]:
        if pod is None or not self.is_multi_pool:
            return self._ordinary
        namespace = self._namespaces.get(pod.metadata.namespace)
        if not (
            pod.metadata.annotations
            or self._selecting
            or (namespace and namespace.metadata.annotations)
        ):
            return self._ordinary
        return [self._request(width, pod, namespace) for width in self.widths]

    def own_requests(self, node: Node) -> Sequence[Request]:
        return self._ordinary * self.own_addresses + self._ahead

    def forget(self, pod: Pod) -> None:
        node = pod.spec.node_name
        for pool in (x for each in self.requests_of(pod) for x in each.pools):
            if pool.held.get(node) and self._wanted[pool, node] <= pool.used[node]:
                self.ledger.release(Assignment(pool, node))

    def cause(self, shortfall: Shortfall) -> str:
        if shortfall.shortage is Shortage.BLOCK_LIMIT:
            pool = shortfall.pools[0]
            pods = wording.counted(max(0, pool.block_addresses - self.own_addresses), "pod")
            return f"a node's one /{pool.mask} of Cilium's cluster pool has addresses for {pods}"
        return super().cause(shortfall)

    def advice(self, shortfall: Shortfall) -> str:
        if shortfall.shortage is Shortage.NO_POOL:
            return "create the CiliumPodIPPool, or correct the annotations and selectors"
        if shortfall.shortage is Shortage.BLOCK_LIMIT:
            return "add a node, and lower the kubelets' maxPods"
        if self.stalled:
            return "restart cilium-operator, which reads its CIDRs only at start"
        if self.is_multi_pool:
            return "add a CIDR to the pool"
        return f"add a CIDR to {helm_key(shortfall.request.width)}"

    def _steps(self) -> dict[str, int]:
        """Return by how many addresses a node asks ahead, for each pool."""
        text = self.config.data.get("ipam-multi-pool-pre-allocation", "")
        pairs = [each.partition("=") for each in text.replace(" ", "").split(",") if each]
        if not all(count.isdecimal() and len(count) < 7 for _, _, count in pairs):
            raise UnknownPools("ipam-multi-pool-pre-allocation is not a list such as default=8")
        return {name: int(count) for name, _, count in pairs} or {self.default: 8}

    def _multi_pools(self, steps: Mapping[str, int]) -> Iterator[Pool]:
        """cilium-operator skips a pool that it cannot split, and serves the others."""
        for item in self.objects.values():
            families = filter(None, (item.spec.ipv4, item.spec.ipv6))
            if any(each.reserved_ranges for family in families for each in family.pool):
                raise UnknownPools(f"CiliumPodIPPool {item.name} has reservedRanges")
            try:
                yield from list(pools_of(item, steps))
            except UnknownPools as error:
                if item.name == self.default:
                    raise
                self._refused[item.name] = str(error)

    def _default(self, width: int) -> Request:
        return self._named(width, self.default)

    def _named(self, width: int, name: str) -> Request:
        if pool := self._by_name.get((name, width)):
            return Request(width, (pool,), named=True)
        shown = wording.printable(wording.shortened(name, 60))
        missing = f"no CiliumPodIPPool {shown} has {family_name(width)} CIDRs"
        return Request(width, (), problem=self._refused.get(name, missing))

    def _request(self, width: int, pod: Pod, namespace: Object | None) -> Request:
        sources = [each.metadata.annotations for each in (pod, namespace) if each]
        for annotations in sources:
            if name := annotations.get(_POOL_OF[width]) or annotations.get(_POOL):
                return self._named(width, name)
        labels = pod.metadata.labels | {
            "io.kubernetes.pod.namespace": pod.metadata.namespace,
            "io.kubernetes.pod.name": pod.name,
        }
        outer = namespace.metadata.labels if namespace else {}
        names = [
            each.name
            for each in self._selecting
            if (each.name, width) in self._by_name
            and (not each.spec.pod_selector or each.spec.pod_selector.matches(labels))
            and (not each.spec.namespace_selector or each.spec.namespace_selector.matches(outer))
        ]
        if len(names) > 1:
            problem = f"the CiliumPodIPPools {wording.listed(names, 3)} all select the pod"
            return Request(width, (), problem=problem)
        if not names and any(each.get(_MUST_MATCH) == "true" for each in sources):
            return Request(width, (), problem="no CiliumPodIPPool selects the pod, and one must")
        return self._named(width, names[0] if names else self.default)

    def _fill(self, snapshot: Snapshot) -> None:
        refused = []
        for item in snapshot[kinds.NODES]:
            held = list(blocks_of(item, multi_pool=self.is_multi_pool))
            for name, block in held:
                pool = self._by_name.get((name, block.width))
                if pool and pool.contains(block):
                    lost = (1 << (pool.width - pool.mask)) - pool.block_addresses
                    pool.hold(block, item.name, 0, max(0, block.size - lost))
                    continue
                # Its CIDR was taken off the list, or its pool deleted. The node goes on using it.
                self.stray_blocks.append(block)
                if pool:
                    pool.held[item.name] += 1
                    pool.add_spare(item.name, max(0, block.size - 2))
            if item.was_refused and not held and item.name in self.nodes:
                refused.append(item.name)
        for pool in self.pools:
            pool.count_unclaimed()
        if refused and not self.is_multi_pool and all(pool.unclaimed for pool in self.pools):
            self.ledger.claims_blocks = False
            self.stalled = (
                f"cilium-operator refuses node {refused[0]} a block, although some are free"
            )
        self.counts_addresses = snapshot.why_unlisted(ALL_PODS) is None
        self._wanted = self._in_use(snapshot[ALL_PODS])
        for (pool, node), count in (self._wanted | self._proven(snapshot)).items():
            if pool.held.get(node):
                used = min(count, pool.spare.get(node, 0))
                pool.used[node] += used
                pool.add_spare(node, -used)

    def _proven(self, snapshot: Snapshot) -> Counter[tuple[Pool, str]]:
        """Count the addresses that are in use for certain, by what each agent asks for.

        A running pod's annotations and labels can be changed, and its address stays.
        """
        found: Counter[tuple[Pool, str]] = Counter()
        for item in snapshot[kinds.NODES] if self.is_multi_pool else ():
            for each in item.spec.ipam.pools.requested:
                for width, needed in ((IPV4, each.needed.ipv4), (IPV6, each.needed.ipv6)):
                    if pool := self._by_name.get((each.pool, width)):
                        found[pool, item.name] = needed - max(0, 2 * pool.preallocated - 1)
        return found

    def _in_use(self, pods: Iterable[Pod]) -> Counter[tuple[Pool, str]]:
        """Count the addresses by pool and node. Cilium keeps that count only on each node."""
        running = (
            x for x in pods if x.spec.node_name and not (x.spec.host_network or x.status.finished)
        )
        ordinary = Counter(dict.fromkeys(self.nodes, self.own_addresses))
        found: Counter[tuple[Pool, str]] = Counter()
        for pod in running:
            if (requests := self.requests_of(pod)) is self._ordinary:
                ordinary[pod.spec.node_name] += 1
            else:
                found.update((x, pod.spec.node_name) for each in requests for x in each.pools)
        for pool in (x for each in self._ordinary for x in each.pools):
            found.update({(pool, node): count for node, count in ordinary.items()})
        return found
