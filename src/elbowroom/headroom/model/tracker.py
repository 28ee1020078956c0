"""Observes the NodeUsageIndex for one Headroom, and decides how many placeholders it keeps."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from elbowroom.api.headroom import DomainStatus, Headroom, HeadroomStatus
from elbowroom.headroom.model import sizing
from elbowroom.headroom.model.lead_time import LeadTime
from elbowroom.headroom.model.node_usage import NodeUsage, PodPlacement
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.recommender import Shortfall
from elbowroom.headroom.model.sizing import Domain
from elbowroom.headroom.model.totals import NodeContribution
from elbowroom.kube.objects.node import Node
from elbowroom.scheduling.pods import PodRole

MAX_DOMAINS = 64
# The pods that one cluster can hold. A typing mistake must not create more.
MAX_PLACEHOLDERS = 150_000


@dataclass(frozen=True)
class SizingDecision:
    # Placeholders by domain.
    wanted: dict[str, int]
    # The sum of the counts before the limit.
    unlimited: int
    # When the decision may change with no change to the cluster.
    until: float
    # By domain, where `auto` has not reached its hit rate.
    shortfalls: dict[str, Shortfall]


class HeadroomTracker:
    def __init__(
        self, headroom: Headroom, past: HeadroomStatus, changed: Callable[[], None] = lambda: None
    ) -> None:
        """Resume from the status `past`. Raise BadInput for a bad spec."""
        self.policy = policy = HeadroomPolicy.of(headroom.spec)
        self.lead = LeadTime(policy.lead_seconds, past.lead_time_samples)
        self.domains: dict[str, Domain] = {}
        self._changed = changed
        self._nodes: dict[str, tuple[Domain, NodeContribution]] = {}
        self._timed_nodes: set[str] = set()
        # An edit takes effect at once: only what was learnt outlasts it.
        edited = past.observed_generation != headroom.metadata.generation
        for each in past.domains:
            if bool(each.name) == bool(policy.spec.spread_by):
                kept = DomainStatus(learnt=each.learnt) if edited else each
                self.domains[each.name] = Domain(policy, kept)
        if not policy.spec.spread_by:
            self._domain("")

    def node_changed(self, name: str, node: Node | None, load: NodeUsage) -> None:
        before, after = self._recount(name, node, load)
        if node is None:
            self._timed_nodes.discard(name)
        if before is not after and load.workloads["pods"]:
            for domain in filter(None, (before, after)):
                domain.recommender.increase.restart(domain.totals.started)

    def load_changed(
        self, node: Node, load: NodeUsage, now: float, placed: PodPlacement | None
    ) -> None:
        if node.name not in self._nodes:
            return
        domain, counted = self._nodes[node.name]
        if counted.node is node and counted.differs_only_in_requests(self.policy, load):
            domain.totals.update_requests(counted, load)
            self._changed()
        else:
            self._recount(node.name, node, load)
        domain.recommender.increase.observe(now, domain.totals.started)
        if placed is None or placed.role is PodRole.OVERHEAD:
            return
        since, made = placed.waiting_since, node.metadata.creation_timestamp
        if since and made and made.timestamp() >= since and node.name not in self._timed_nodes:
            self._timed_nodes.add(node.name)
            self.lead.add(placed.bound - since)
        if placed.role is PodRole.WORKLOAD:
            waited = max(0, placed.bound - since) if since else 0
            domain.recommender.record_pod(now, self.lead.seconds, waited)

    def decide(self, now: float) -> SizingDecision:
        spec = self.policy.spec
        sizes, until = sizing.active_sizes(self.policy, now, self.lead.known or 0)
        counts = {}
        for name, domain in sorted(self.domains.items()):
            present = domain.totals.size.nodes or not spec.spread_by
            count = domain.wanted(sizes if present else [], now)
            until = min(until, domain.settling.falls_at or math.inf)
            if present or count:
                counts[name] = count
            elif not domain.recommender.hits_and_pods(now)[1] or len(self.domains) > MAX_DOMAINS:
                del self.domains[name]
        most = MAX_PLACEHOLDERS if spec.max_replicas is None else spec.max_replicas
        wanted = sizing.limit_total(counts, min(most, MAX_PLACEHOLDERS))
        return SizingDecision(wanted, sum(counts.values()), until, self._shortfalls(wanted, now))

    def _shortfalls(self, names: Iterable[str], now: float) -> dict[str, Shortfall]:
        if (auto := self.policy.spec.size.auto) is None:
            return {}
        found = ((x, self.domains[x].recommender.shortfall(auto.hit_rate, now)) for x in names)
        return {name: each for name, each in found if each}

    def hit_rate(self, now: float) -> float | None:
        records = [domain.recommender.hits_and_pods(now) for domain in self.domains.values()]
        hits, pods = sum(each[0] for each in records), sum(each[1] for each in records)
        return hits * 1000 // pods / 10 if pods else None

    def domain_status(self, name: str, decision: SizingDecision) -> DomainStatus:
        domain = self.domains[name]
        falls_at = domain.settling.falls_at
        return DomainStatus(
            name=name,
            wanted=decision.wanted.get(name, 0),
            shrinks_at=datetime.fromtimestamp(math.ceil(falls_at), UTC) if falls_at else None,
            frozen_at=domain.frozen_at,
            learnt=domain.recommender.packed(),
        )

    def _domain(self, name: str) -> Domain:
        if name not in self.domains:
            self.domains[name] = Domain(self.policy)
        return self.domains[name]

    def _recount(
        self, name: str, node: Node | None, load: NodeUsage
    ) -> tuple[Domain | None, Domain | None]:
        """Recount the node, and return its domain before and after."""
        before = after = None
        if name in self._nodes:
            before, counted = self._nodes.pop(name)
            before.totals.add(counted, -1)
        if node and (value := self.policy.domain_of(node)) is not None:
            after, counted = self._domain(value), NodeContribution.of(self.policy, node, load)
            self._nodes[name] = after, counted
            after.totals.add(counted)
        if before or after:
            self._changed()
        return before, after
