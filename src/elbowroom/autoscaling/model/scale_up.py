"""Which groups add how many nodes for the pods that wait, and which wall stops the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from elbowroom.api.nodegroup import Member, NodeGroup
from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.autoscaling.model.daemon_sets import DaemonSets
from elbowroom.autoscaling.model.purchases import Key, Purchases
from elbowroom.autoscaling.model.scale_up_limits import Allowance
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Nearness, Refusal
from elbowroom.kube import meta, quantity
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, DEFAULT_SCHEDULER, Pod
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.model.template_node import Model
from elbowroom.scheduling import fit_error, placement, scheduler
from elbowroom.scheduling.node_info import Berth, Tenant, is_startup_taint
from elbowroom.scheduling.nominations import Nominations
from elbowroom.scheduling.pods import Role, role
from elbowroom.scheduling.scheduler import Ask, Floor

QUERIES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys((*scheduler.QUERIES, *scale_up_limits.QUERIES, *template_node.QUERIES))
)

_USUAL_JOIN_SECONDS = 900
# How far down the queue a trial looks for other pods that would share a new node.
LOOKAHEAD = 500


def waiting_pods(snapshot: Snapshot) -> list[Pod]:
    """Those that the stock scheduler has yet to place. One that has preempted has its place."""
    nominations = Nominations(snapshot)
    return [
        pod
        for pod in snapshot[ALL_PODS]
        if not (pod.spec.node_name or nominations.node_of(pod) or pod.spec.scheduling_gates)
        and not (pod.terminating or pod.status.finished)
        and pod.spec.scheduler_name == DEFAULT_SCHEDULER
    ]


def in_packing_order(asks: Iterable[Ask]) -> list[Ask]:
    """By priority, as the scheduler takes them, and then the largest first."""

    def rank(ask: Ask) -> tuple[object, ...]:
        requests = ask.tenant.requests
        disk = sum(each.need.size if each.need else each.size for each in ask.wants)
        sizes = (requests.get("cpu", 0), requests.get("memory", 0), disk)
        return -ask.pod.spec.priority, *(-size for size in sizes), ask.shape, ask.pod.key

    return sorted(asks, key=rank)


class Expansion:
    """The cluster as it will be once the nodes on their way work, and what is added to that."""

    def __init__(
        self, snapshot: Snapshot, growing: Iterable[NodeGroup], *, foresee: bool = True
    ) -> None:
        """Only the `growing` groups add nodes. Only with `foresee` do nodes on their way count."""
        self.floor = Floor(snapshot)
        self.allowance = Allowance(snapshot)
        self.daemon_sets = DaemonSets(snapshot, self.floor.berths.values())
        self.purchases = Purchases(snapshot)
        # By group and shape, a pod that is placed on one of the nodes that the group adds.
        self.added_for: dict[str, dict[bytes, Pod]] = defaultdict(dict)
        # By group, how many nodes it adds beyond its `replicas`.
        self.added: Counter[str] = Counter()
        # The nodes whose example has kept a group from adding another like them.
        self.witnesses: set[str] = set()
        self._snapshot = snapshot
        self._new_nodes: set[str] = set()
        # By group, its nodes and those on their way.
        self._nodes_of = {
            name: {x.name for x in group.status.members if not x.external}
            | {node.name for node in self.allowance.coming[name]}
            for name, group in self.allowance.groups.items()
        }
        self._running: dict[tuple[str, str], set[Key]] = {}
        self._unserved = {node.name for node in self.allowance.unserved}
        self._growing = sorted((x for x in growing if not x.terminating), key=lambda x: x.name)
        for name, group in self.allowance.groups.items() if foresee else ():
            for member in group.status.members:
                self._foresee(group, member)
            # Where VMs fail, those on their way are no reason for another group to hold back.
            for node in () if group.status.setback else self.allowance.coming[name]:
                self._install(group, node)
        self._newest = {name: self._as_it_came(x) for name, x in self.allowance.groups.items()}

    def place_all(self, asks: Sequence[Ask]) -> dict[Ask, Refusal]:
        """Returns the pods that are left over, each with the wall that stops it."""
        left: dict[Ask, Refusal] = {}
        walls: dict[bytes, Refusal] = {}
        for index, ask in enumerate(asks):
            if ask.shape in walls or not self.place(ask, asks[index + 1 : index + LOOKAHEAD]):
                if ask.shape not in walls:
                    walls[ask.shape] = self.wall(ask)
                left[ask] = walls[ask.shape]
        return left

    def place(self, ask: Ask, following: Iterable[Ask] = ()) -> Berth | None:
        """On a node that is there or on its way; else on a new one that wastes least."""
        refusing = (x for x in self._growing if self.purchases.refusal(x.name, ask.pod))
        avoid = {name for group in refusing for name in self._nodes_of[group.name]}
        berth = self.floor.place(ask, avoid) or self._place_on_new_node(ask, following)
        if berth and berth.added_by and berth.name in self._new_nodes:
            self.added_for[berth.added_by].setdefault(ask.shape, ask.pod)
        return berth

    def _place_on_new_node(self, ask: Ask, following: Iterable[Ask]) -> Berth | None:
        able = [
            group
            for group in (() if ask.problem else self._growing)
            if not self.obstacle(group) and not self.unsuited(group, ask)
        ]
        if not able:
            return None
        best = able[0]
        if len(able) > 1:
            queue = [ask, *following]
            best = min(able, key=lambda group: (self._waste(group, queue), self._bulk(group)))
        self.added[best.name] += 1
        berth = self._install(best, self.allowance.add(best))
        self._new_nodes.add(berth.name)
        self._nodes_of[best.name].add(berth.name)
        self.floor.put(ask, berth)
        return berth

    def wall(self, ask: Ask) -> Refusal:
        """What stops a pod that found no place."""
        if ask.problem:
            return Refusal("disk", ask.problem)
        for group in self.stopped_groups(ask):
            if obstacle := self.obstacle(group):
                return obstacle
        for group in self._growing:
            if refusal := self.purchases.refusal(group.name, ask.pod):
                return Refusal(refusal.wall, would_not_help(group.name, refusal))
        today = fit_error.of_all(
            self.floor.refusal(ask, each) for each in self.floor.berths.values()
        )
        unsuited = [(x, group.name) for group in self._growing if (x := self.unsuited(group, ask))]
        if unsuited:
            refusal, name = max(unsuited, key=lambda pair: pair[0].nearness)
            if refusal.nearness > Nearness.UNWANTED or not self.floor.berths:
                return Refusal(refusal.wall, f"{today.reason}; {would_not_help(name, refusal)}")
        return today

    def stopped_groups(self, ask: Ask) -> list[NodeGroup]:
        """Those whose next node would take the pod, if they could add one."""
        return [x for x in self._growing if self.obstacle(x) and not self.unsuited(x, ask)]

    def obstacle(self, group: NodeGroup) -> Refusal | None:
        """Why the group adds no node, for any pod."""
        if setback := group.status.setback:
            return Refusal("nodes", f"NodeGroup {group.name} fails to add nodes: {setback.message}")
        return self.allowance.obstacle(group) or self.one_at_a_time(group)

    def one_at_a_time(self, group: NodeGroup) -> Refusal | None:
        """Without this, a group that has given up its failing VMs would order all of them again."""
        failed, scaling = group.status.last_failure, group.spec.scaling
        if not (failed and scaling and scaling.by == "Elbowroom"):
            return None
        if not (self.allowance.coming[group.name] or self.added[group.name]):
            return None
        reason = f"a VM failed at {meta.timestamp(failed)}, and none has joined since"
        return Refusal("nodes", f"NodeGroup {group.name} tries one VM first: {reason}")

    def unsuited(self, group: NodeGroup, ask: Ask) -> Refusal | None:
        """Why the group's next node would not take the pod."""
        if group.status.new_node is None:
            return Refusal("nodes", "has a size that the operator has not looked up yet")
        if any(each.need and each.claim.spec.data_source_ref and each.doubt for each in ask.wants):
            return Refusal("disk", "lacks the volume that the pod's claim copies")
        berth = self._install(group, self.allowance.next_node(group))
        refusal = self.floor.refusal(ask, berth)
        self.floor.remove_node(berth)
        return (
            refusal
            or self.purchases.refusal(group.name, ask.pod)
            or self._seen_to_refuse(group, ask)
            or self._on_trial(group, ask.pod)
        )

    def waits_for_block(self, refusal: Refusal) -> bool:
        """A lack of blocks that we can see is the group's obstacle, and no fault of the node."""
        return refusal.nearness is Nearness.WAITING and not self.allowance.supply.unknown

    def install(self, model: Model, node: Node, added_by: str = "") -> Berth:
        """Adds the node to the floor, with its empty disks and its DaemonSets' pods."""
        berth = self.floor.add_node(node, added_by)
        self.floor.volumes.equip(node, model.disks)
        for tenant in self.daemon_sets.missing_from(berth):
            self.floor.seat(tenant, berth)
        return berth

    def _on_trial(self, group: NodeGroup, pod: Pod) -> Refusal | None:
        """After a node that did not help such a pod, a group adds one node until one does."""
        purchases = self.purchases
        if not purchases.has_failed(pod):
            return None
        own, key = purchases.find(group.name, pod), purchases.key_of(pod)
        if not (own and own.backoff_seconds) and key in self._running_on(group, key[0]):
            return None
        alike = (
            purchases.find(group.name, other) is own if own else purchases.key_of(other) == key
            for other in self.added_for[group.name].values()
        )
        if (own and own.retry_at is None) or any(alike):
            reason = "may be like an earlier one that took no such pod, so one node is tried first"
            return Refusal("placement", reason, Nearness.BARRED)
        return None

    def _running_on(self, group: NodeGroup, namespace: str) -> set[Key]:
        if (group.name, namespace) not in self._running:
            berths = filter(None, map(self.floor.berths.get, self._nodes_of[group.name]))
            pods = (x.pod for berth in berths for x in berth.tenants if x.pod.spec.node_name)
            self._running[group.name, namespace] = {
                self.purchases.key_of(pod) for pod in pods if pod.metadata.namespace == namespace
            }
        return self._running[group.name, namespace]

    def _as_it_came(self, group: NodeGroup) -> tuple[Berth, bool] | None:
        """The group's newest node with only its own overhead, and whether it is still empty."""
        members = [each for each in group.status.members if each.counted]
        berth = self.floor.berths.get(members[-1].name) if members else None
        if not berth or berth.added_by or berth.node.spec.unschedulable:
            return None
        if group.status.updated_replicas == 0:
            return None
        return self.daemon_sets.as_it_came(berth), is_empty(berth)

    def _seen_to_refuse(self, group: NodeGroup, ask: Ask) -> Refusal | None:
        """A real node can get more than its template shows. Then the next would be no better."""
        if (newest := self._newest.get(group.name)) is None:
            return None
        berth, empty = newest
        refusal = berth.shortage(ask.tenant, preempting=False)
        if empty and not refusal and placement.selects(ask.pod.spec, berth.node):
            refusal = berth.exclusion(ask.pod) or berth.unreadiness(ask.pod)
        if refusal is None or self.waits_for_block(refusal):
            return None
        self.witnesses.add(berth.name)
        reason = f"would be like {berth.name}, which {refusal.reason}"
        return Refusal(refusal.wall, reason, max(refusal.nearness, Nearness.UNFIT))

    def _waste(self, group: NodeGroup, asks: Sequence[Ask]) -> float:
        """The unused shares of a new node's resources, summed, once it is filled from the queue."""
        berth = self._install(group, self.allowance.next_node(group))
        for ask in asks:
            if ask.shape == asks[0].shape:
                if not self.floor.refusal(ask, berth):
                    self.floor.put(ask, berth)
            # Counting other pods' neighbours costs a pass over the cluster, and this is a guess.
            elif not (berth.exclusion(ask.pod) or berth.shortage(ask.tenant, preempting=False)):
                self.floor.seat(Tenant(ask.pod, ask.tenant.requests, ask.tenant.ports), berth)
        rooms = self.floor.volumes.ledger.rooms(berth.name)
        waste = _unused(berth.free, berth.allocatable) + sum(x.free / max(x.size, 1) for x in rooms)
        self.floor.remove_node(berth)
        return round(waste, 6)

    def _bulk(self, group: NodeGroup) -> tuple[int, int]:
        """Of two nodes that waste like shares, the smaller costs less."""
        model = self.allowance.models[group.name]
        cores = quantity.milli(model.node.status.allocatable.get("cpu", 0))
        return sum(model.disks.values()), cores

    def _install(self, group: NodeGroup, node: Node) -> Berth:
        return self.install(self.allowance.models[group.name], node, group.name)

    def _foresee(self, group: NodeGroup, member: Member) -> None:
        """A node that has just registered counts as it will be once it works."""
        berth = self.floor.berths.get(member.name)
        if berth is None or not member.counted or not self._is_young(group, member):
            return
        node, model = berth.node, self.allowance.models[group.name]
        sites = self.floor.volumes.ledger.sites(node.name)
        # Many drivers and CNIs keep a taint of their own on a node until they run there.
        empty = is_empty(berth)
        extra = [each for each in node.spec.taints if each not in model.node.spec.taints]
        starting = not node.ready or any(empty or is_startup_taint(each.key) for each in extra)
        if node.spec.unschedulable or not (starting or model.disks.keys() - sites.keys()):
            return
        if node.name in self._unserved:
            return
        finished = model.finished(node)
        finished.spec.pod_cidrs = node.pod_cidrs or self.allowance.granted.get(node.name, ())
        tenants = list(berth.tenants)
        for tenant in tenants:
            self.floor.lift(tenant, berth)
        berth = self.floor.add_node(finished)
        if not sites:
            self.floor.volumes.equip(finished, model.disks)
        for tenant in tenants:
            self.floor.seat(tenant, berth)
        for tenant in self.daemon_sets.missing_from(berth):
            self.floor.seat(tenant, berth)

    def _is_young(self, group: NodeGroup, member: Member) -> bool:
        cloud = group.spec.cloudstack
        grace = timedelta(seconds=cloud.join_timeout_seconds if cloud else _USUAL_JOIN_SECONDS)
        registered = self.floor.berths[member.name].node.metadata.creation_timestamp
        return registered is None or self._snapshot.time - registered < grace


def would_not_help(group: str, refusal: Refusal) -> str:
    return f"a new node of NodeGroup {group} would not help: it {refusal.reason}"


def is_empty(berth: Berth) -> bool:
    return all(role(each.pod) is Role.OVERHEAD for each in berth.tenants)


def _unused(free: Mapping[str, int], allocatable: Mapping[str, int]) -> float:
    paid_for = (name for name in allocatable if name in ("cpu", "memory") or "/" in name)
    return sum(free[name] / allocatable[name] for name in paid_for if allocatable[name])
