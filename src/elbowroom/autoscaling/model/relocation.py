"""Whether the pods of some nodes can be evicted, or lost, and then run on the other nodes."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from elbowroom.autoscaling.model import scale_up
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.taints import Taint
from elbowroom.scheduling import pod_topology, surge
from elbowroom.scheduling.eviction import BudgetCount, BudgetCounts, is_healthy
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.pods import is_placeholder, leaves_on_drain
from elbowroom.storage.model.planned_claims import unbound_copy

UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoExecute")
_UNREACHABLE_TAINTS = (Taint(UNREACHABLE.key, "NoSchedule"), UNREACHABLE)


class Outage(NamedTuple):
    """The names of the nodes that go. No node is in both."""

    drained: Sequence[str] = ()
    lost: Sequence[str] = ()


class Origin(NamedTuple):
    pod: Pod
    node: str


class Refusal(NamedTuple):
    """An eviction that the API would refuse for as long as the drain runs."""

    pod: Pod
    budget: BudgetCount
    # A phrase that follows the budget's name.
    reason: str


@dataclass
class Relocation:
    outage: Outage
    # By key, the pods that must leave. A placeholder is among them only if it cannot be evicted.
    origins: dict[str, Origin] = field(default_factory=dict)
    # These pods have a node with a new pod in their place.
    moved: dict[PendingPod, NodeInfo] = field(default_factory=dict)
    # These have one for sure, which `try_each` does not look for.
    sure: list[Pod] = field(default_factory=list)
    unplaced: list[PendingPod] = field(default_factory=list)
    # No controller would create these again.
    bare: list[Pod] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    # For each budget, how many healthy pods are on the lost nodes.
    lost_by_budget: Counter[BudgetCount] = field(default_factory=Counter)
    # Whether the pods might not all fit if they came back in another order.
    order_matters: bool = False

    @property
    def stranded(self) -> int:
        return len(self.unplaced) + len(self.bare) + len(self.refused)


class Relocator:
    """Takes nodes out of a scheduler, and places their pods on the others.

    The scheduler may hold pending pods already. They keep their room, or get new room first.
    """

    def __init__(
        self, snapshot: Snapshot, scheduler: ClusterScheduler, *, moves_bare_pods: bool = False
    ) -> None:
        self.scheduler = scheduler
        self.budgets = BudgetCounts(snapshot)
        self._trust = snapshot.trust
        self._moves_bare_pods = moves_bare_pods
        self._samples: dict[bytes, PendingPod] = {}
        self._pending = {pod.key for pod in snapshot[ALL_PODS] if not pod.spec.node_name}

    def relocate(self, outage: Outage) -> Relocation:
        """Change the scheduler as the outage would change the cluster. A trial can undo it."""
        return self._relocate(outage, {}, places_all=True, checks_order=True)

    def try_each(self, outages: Iterable[Outage]) -> Iterator[Relocation]:
        """Try each outage alone. Its changes to the scheduler last until the next is asked for.

        The results are those of `relocate`, but a pod that is sure to find a node gets none, and
        `order_matters` is set only for the first outage for which it holds.
        """
        sure_nodes: dict[PendingPod, int] = {}
        checks_order = True
        for outage in outages:
            with self.scheduler.trial():
                result = self._relocate(outage, sure_nodes, False, checks_order)
                checks_order &= not result.order_matters
                yield result

    def _relocate(
        self,
        outage: Outage,
        sure_nodes: dict[PendingPod, int],
        places_all: bool,
        checks_order: bool,
    ) -> Relocation:
        result, scheduler = Relocation(outage), self.scheduler
        leaving, pending, staying = self._evict(result)
        # Counted before any change, so that the counts hold for the next outage too.
        most = len(leaving) + len(pending) + len(staying)
        unsure: list[Pod] = []
        for pod in leaving:
            (result.sure if self._sure_nodes(pod, sure_nodes) > most else unsure).append(pod)
        if not (unsure or places_all):
            return result
        self._take_out(outage, staying)
        # A pod that tolerates the cordon could return to its node, which would not be drained.
        avoid = set(outage.drained)
        for pod in pending:
            scheduler.schedule(scheduler.pending_pod(pod), avoid)
        queue = scale_up.in_packing_order(map(self.replacement, unsure))
        may_vary = checks_order and self._depends_on_order(queue, result.sure, avoid)
        self._place(queue, avoid, result)
        if places_all:
            queue, result.sure = scale_up.in_packing_order(map(self.replacement, result.sure)), []
            self._place(queue, avoid, result)
        result.order_matters = may_vary and (places_all or not result.stranded)
        return result

    def _evict(self, result: Relocation) -> tuple[list[Pod], list[Pod], dict[str, list[PodInfo]]]:
        """Return the pods to replace, the pending pods, and by node the pods that stay."""
        outage, nodes = result.outage, self.scheduler.node_infos
        leaving, pending = list[Pod](), list[Pod]()
        staying: dict[str, list[PodInfo]] = {name: [] for name in (*outage.lost, *outage.drained)}
        for name in outage.lost:
            for each in nodes[name].pods:
                if (budgets := self.budgets.of(each.pod)) and is_healthy(each.pod):
                    result.lost_by_budget.update(budgets)
        drained, gained = set(outage.drained), self._recovering(outage.drained)
        for name, kept in staying.items():
            for each in nodes[name].pods:
                pod = each.pod
                if not leaves_on_drain(pod):
                    kept.append(each)
                elif not pod.spec.node_name and pod.key in self._pending:
                    pending.append(pod)
                elif pod.terminating:
                    continue
                elif name in drained and (refusal := self.refusal(pod, gained)):
                    result.origins[pod.key] = Origin(pod, name)
                    result.refused.append(refusal)
                    kept.append(each)
                elif not (is_placeholder(pod, self._trust) or surge.is_released(pod)):
                    result.origins[pod.key] = Origin(pod, name)
                    (leaving if pod.controller or self._moves_bare_pods else result.bare).append(
                        pod
                    )
        return leaving, pending, staying

    def _recovering(self, drained: Sequence[str]) -> Counter[BudgetCount]:
        """Count the pods that are unhealthy because their node is, and that may be evicted."""
        gained: Counter[BudgetCount] = Counter()
        for node_info in (self.scheduler.node_infos[name] for name in drained):
            for pod in () if node_info.node.ready else (each.pod for each in node_info.pods):
                replaced = pod.controller and leaves_on_drain(pod) and not pod.terminating
                if replaced and not is_healthy(pod) and not self.refusal(pod):
                    gained.update(self.budgets.of(pod))
        return gained

    def refusal(self, pod: Pod, gained: Counter[BudgetCount] | None = None) -> Refusal | None:
        """A drain waits for each replacement, so a budget need allow only one eviction at once."""
        budgets = self.budgets.guarding(pod)
        if len(budgets) > 1:
            other = budgets[1].budget.name
            reason = f"shares the pod with {other}, and a pod of two budgets cannot be evicted"
            return Refusal(pod, budgets[0], reason)
        why = budgets[0].refusal(pod, gained[budgets[0]] if gained else 0) if budgets else None
        return Refusal(pod, budgets[0], why) if why else None

    def _sure_nodes(self, pod: Pod, known: dict[PendingPod, int]) -> int:
        if pod.spec.volumes:
            return 0
        sample = self._sample_of(pod)
        if (count := known.get(sample)) is None:
            count = known[sample] = self.scheduler.sure_nodes(sample)
        return count

    def _sample_of(self, pod: Pod) -> PendingPod:
        """Return the replacement of the first pod that was like this one. It has no volumes."""
        spec = msgspec.structs.replace(pod.spec, node_name="")
        key = msgspec.json.encode((pod.metadata.namespace, pod.metadata.labels, spec))
        if (sample := self._samples.get(key)) is None:
            sample = self._samples[key] = self.scheduler.pending_pod(Pod(pod.metadata, spec))
        return sample

    def _take_out(self, outage: Outage, staying: dict[str, list[PodInfo]]) -> None:
        """Cordon or taint the nodes. They stay in the API, so their domains count in a spread."""
        scheduler, lost = self.scheduler, set(outage.lost)
        for name, pods in staying.items():
            old = scheduler.node_infos[name]
            spec = msgspec.structs.replace(old.node.spec)
            if name in lost:
                spec.taints += _UNREACHABLE_TAINTS
            else:
                spec.unschedulable = True
            node = msgspec.structs.replace(old.node, spec=spec)
            new = scheduler.replace_node(old, node, lost=name in lost)
            for each in pods:
                scheduler.add_pod(each, new)

    def replacement(self, pod: Pod, moving: Container[str] = ()) -> PendingPod:
        """Return the pod that the controller would create, with its new ephemeral PVCs.

        The PVCs whose keys are in `moving` need new space too, on whichever node the pod gets.
        """
        if not pod.spec.volumes:
            sample = self._sample_of(pod)
            own = Pod(pod.metadata, sample.pod.spec)
            return replace(sample, pod_info=msgspec.structs.replace(sample.pod_info, pod=own))
        spec = msgspec.structs.replace(pod.spec, node_name="")
        namespace, claims = pod.metadata.namespace, {}
        for volume in spec.volumes:
            old = self.scheduler.volumes.claims.get(f"{namespace}/{pod.claim_name(volume)}")
            if old and (volume.ephemeral or old.key in moving):
                claims[old.key] = unbound_copy(old, namespace, old.name)
        return self.scheduler.pending_pod(Pod(pod.metadata, spec), claims)

    def _place(self, queue: list[PendingPod], avoid: set[str], result: Relocation) -> None:
        """Place the pods in order. Try again those that a later pod's placement may have helped."""
        while queue:
            before, retry = len(result.moved), list[PendingPod]()
            for pending in queue:
                pod = pending.pod
                if node_info := self.scheduler.schedule(pending, avoid):
                    result.moved[pending] = node_info
                elif pod_topology.affinity_terms(pod) or pod_topology.spread_constraints(pod):
                    retry.append(pending)
                else:
                    result.unplaced.append(pending)
            if len(result.moved) == before:
                result.unplaced += retry
                return
            queue = retry

    def _depends_on_order(self, queue: list[PendingPod], sure: list[Pod], avoid: set[str]) -> bool:
        """False if the pods are alike, or if each fits where all the others could go first."""
        kinds: dict[bytes, list[PendingPod]] = defaultdict(list)
        for pending in queue:
            kinds[pending.equivalence_key].append(pending)
        if not kinds or len(kinds) + len(sure) == 1:
            return False
        total: Counter[str] = Counter()
        for pod_info in (*(each.pod_info for each in queue), *map(PodInfo.of, sure)):
            total.update(pod_info.requests)
        if not all(self._fits_last(replicas, total, avoid) for replicas in kinds.values()):
            return True
        samples, has_rule = [each[0] for each in kinds.values()], self.scheduler.has_rule_about
        sure_with_rules = (x for x in sure if pod_topology.anti_affinity_terms(x))
        return (
            sum(bool(each.pod_info.ports) for each in samples) > 1
            or any(has_rule(x, y.pod) for x in samples for y in samples if x is not y)
            or any(has_rule(x, y) for x in samples for y in sure)
            or any(
                has_rule(x, y.pod) for x in map(self.replacement, sure_with_rules) for y in samples
            )
        )

    def _fits_last(self, replicas: list[PendingPod], total: Counter[str], avoid: set[str]) -> bool:
        """Whether the replicas find nodes that have room for all the pods that move."""
        first = replicas[0]
        pod, ports = first.pod, first.pod_info.ports
        requests = {name: total[name] for name in first.pod_info.requests}
        key = first.equivalence_key + b" with the requests of all"
        large = replace(first, pod_info=PodInfo(pod, requests, ports), equivalence_key=key)
        apart = (
            ports or pod_topology.anti_affinity_terms(pod) or pod_topology.spread_constraints(pod)
        )
        with self.scheduler.trial():
            return all(
                self.scheduler.schedule(large, avoid) for _ in replicas[: None if apart else 1]
            )
