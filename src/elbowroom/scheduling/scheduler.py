"""All nodes with what runs on them, on which pods can be placed as the scheduler would."""

import functools
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Refusal
from elbowroom.ipam.model import cni
from elbowroom.kube.objects.cluster import NAMESPACES
from elbowroom.kube.objects.node import ALL_NODES, HOSTNAME_LABEL, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import Claim
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import Labels
from elbowroom.scheduling import pod_topology
from elbowroom.scheduling.node_info import Berth, Tenant
from elbowroom.scheduling.nominations import Nominations
from elbowroom.scheduling.pod_topology import Company
from elbowroom.storage.model import volume_binding
from elbowroom.storage.model.volume_binding import Volumes, Want

ALL_NAMESPACES = Query(NAMESPACES)
QUERIES: tuple[Query[Any], ...] = (
    ALL_NODES,
    ALL_PODS,
    ALL_NAMESPACES,
    *volume_binding.QUERIES,
    *cni.QUERIES,
)

# Replicas differ by these, and no rule that spreads them selects by them.
_ORDINAL_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)


@dataclass(frozen=True, eq=False)
class Ask:
    """A pod that looks for a node."""

    tenant: Tenant
    wants: tuple[Want, ...]
    # Equal for the pods that the same nodes would take.
    shape: bytes

    @property
    def pod(self) -> Pod:
        return self.tenant.pod

    @property
    def problem(self) -> str | None:
        """Why no node can take it, whatever room there is."""
        return next((each.problem for each in self.wants if each.problem), None)


class _Search:
    """Where pods of one shape may still go. Nodes take turns, as the scheduler spreads pods."""

    def __init__(self, shape: bytes, company: Company, berths: Iterable[Berth]) -> None:
        self.shape = shape
        self.company = company
        self.open = deque(_interleaved(berths, company.spread_keys))
        # Those that have room only in place of a placeholder.
        self.crowded: deque[Berth] = deque()


class Floor:
    def __init__(self, snapshot: Snapshot) -> None:
        self.berths: dict[str, Berth] = {}
        self.volumes = Volumes(snapshot)
        self.preempted = 0
        self._trust = snapshot.trust
        self._uses_blocks = cni.own_ipam(snapshot) is None
        namespaces = {each.name: each.metadata.labels for each in snapshot[ALL_NAMESPACES]}
        # Not a method: with that cycle the whole floor would stay until a full collection.
        self._labels_of = functools.partial(_labels_of, namespaces)
        self._with_anti_affinity: dict[Tenant, Berth] = {}
        self._wants: dict[Tenant, tuple[Want, ...]] = {}
        self._search: _Search | None = None
        for node in sorted(snapshot[ALL_NODES], key=lambda node: node.name):
            self.add_node(node)
        self._claimants: Counter[str] = Counter()
        nominations = Nominations(snapshot)
        for pod in snapshot[ALL_PODS]:
            if pod.spec.volumes:
                self._claimants.update(pod.claim_keys)
            berth = self.berths.get(pod.spec.node_name or nominations.node_of(pod))
            if berth and not pod.status.finished:
                self.seat(berth.capped(Tenant.of(pod)), berth)

    def ask(self, pod: Pod, planned: Mapping[str, Claim] | None = None) -> Ask:
        """`planned` has the claims that would be made for the pod, by key."""
        tenant, wants = Tenant.of(pod), self.volumes.wants(pod, planned or {})
        labels = {key: x for key, x in pod.metadata.labels.items() if key not in _ORDINAL_LABELS}
        spec = msgspec.structs.replace(pod.spec, volumes=())
        shared = [key for key in pod.claim_keys if self._claimants[key] > 1]
        parts = (pod.metadata.namespace, labels, spec, [each.shape for each in wants], shared)
        return Ask(tenant, wants, msgspec.json.encode(parts, order="deterministic"))

    def add_node(self, node: Node, added_by: str | None = None) -> Berth:
        berth = self.berths[node.name] = Berth(node, added_by, self._uses_blocks, trust=self._trust)
        if self._search:
            self._search.company.count_node(node, 1)
            self._search.open.appendleft(berth)
        return berth

    def remove_node(self, berth: Berth) -> None:
        for tenant in list(berth.tenants):
            self._unseat(tenant, berth)
        del self.berths[berth.name]
        self.volumes.forget(berth.node)
        if self._search:
            self._search.company.count_node(berth.node, -1)

    def seat(self, tenant: Tenant, berth: Berth) -> None:
        """With no check, for a pod that is there already."""
        berth.add(tenant)
        self._count(tenant, berth, 1)
        if pod_topology.anti_affinity_terms(tenant.pod):
            self._with_anti_affinity[tenant] = berth

    def lift(self, tenant: Tenant, berth: Berth) -> None:
        self._unseat(tenant, berth)
        self._search = None

    def refusal(self, ask: Ask, berth: Berth) -> Refusal | None:
        """Why the node does not take the pod, even in place of its placeholders."""
        rules = self._search_for(ask).company
        return self._lasting_refusal(ask, berth, rules) or rules.objection(berth.node)

    def place(self, ask: Ask, avoid: Collection[str] = ()) -> Berth | None:
        """Puts the pod on a node that takes it. Placeholders go only as a last resort."""
        search = self._search_for(ask)
        for turns in () if ask.problem else (search.open, search.crowded):
            for _ in range(len(turns)):
                berth = turns.popleft()
                gone = self.berths.get(berth.name) is not berth or berth.name in avoid
                if gone or self._lasting_refusal(ask, berth, search.company):
                    continue
                if turns is search.open and berth.shortage(ask.tenant, preempting=False):
                    search.crowded.append(berth)
                    continue
                turns.append(berth)
                if not search.company.objection(berth.node):
                    self.put(ask, berth)
                    return berth
        return None

    def put(self, ask: Ask, berth: Berth) -> None:
        """For a node that gave no refusal."""
        for victim in berth.victims(ask.tenant):
            self._unseat(victim, berth)
            self.preempted += 1
        # One ask may stand for many replicas.
        tenant = Tenant(ask.pod, ask.tenant.requests, ask.tenant.ports)
        if ask.wants:
            self.volumes.take(ask.wants, berth.node)
            self._wants[tenant] = ask.wants
        self.seat(tenant, berth)

    def depends_on_first_choice(self, ask: Ask) -> bool:
        """Whether the node that the first replica gets confines the others."""
        return self._search_for(ask).company.starts_a_cluster

    def _lasting_refusal(self, ask: Ask, berth: Berth, rules: Company) -> Refusal | None:
        return (
            berth.exclusion(ask.pod)
            or (self.volumes.exclusion(ask.wants, berth.node) if ask.wants else None)
            or berth.shortage(ask.tenant, preempting=True)
            or (self.volumes.shortage(ask.wants, berth.node) if ask.wants else None)
            or rules.exclusion(berth.node)
            or berth.unreadiness(ask.pod)
        )

    def _unseat(self, tenant: Tenant, berth: Berth) -> None:
        berth.remove(tenant)
        self._count(tenant, berth, -1)
        self._with_anti_affinity.pop(tenant, None)
        self.volumes.give_back(self._wants.pop(tenant, ()))

    def _count(self, tenant: Tenant, berth: Berth, step: int) -> None:
        if tenant.pod.spec.volumes:
            self.volumes.count_user(tenant.pod, berth.name, step)
        if self._search:
            self._search.company.count_pod(tenant.pod, berth.node, step)

    def _search_for(self, ask: Ask) -> _Search:
        if self._search is None or self._search.shape != ask.shape:
            rules = Company(ask.pod, self._labels_of)
            others: Iterable[tuple[Tenant, Berth]] = self._with_anti_affinity.items()
            if rules.has_rules:
                others = ((x, berth) for berth in self.berths.values() for x in berth.tenants)
                for berth in self.berths.values():
                    rules.count_node(berth.node, 1)
            for tenant, berth in others:
                rules.count_pod(tenant.pod, berth.node, 1)
            self._search = _Search(ask.shape, rules, self.berths.values())
        return self._search


def _labels_of(namespaces: Mapping[str, Labels], namespace: str) -> Labels:
    return namespaces.get(namespace) or pod_topology.implied_namespace_labels(namespace)


def _interleaved(berths: Iterable[Berth], keys: list[str]) -> Iterator[Berth]:
    """One node of each zone in turn, so that a spread rarely has to skip one."""
    keys = [key for key in keys if key != HOSTNAME_LABEL]
    if not keys:
        return iter(berths)
    seen: Counter[tuple[str | None, ...]] = Counter()
    rounds = defaultdict(list)
    for berth in berths:
        domain = tuple(map(berth.node.metadata.labels.get, keys))
        rounds[seen[domain]].append(berth)
        seen[domain] += 1
    return chain.from_iterable(rounds.values())
