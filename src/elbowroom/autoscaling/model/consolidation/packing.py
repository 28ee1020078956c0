"""Moves pods between simulated nodes, to where kube-scheduler's default scoring would put them.

Nothing can choose the node of an evicted pod, only the order of the evictions. So a tighter
packing than the scheduler's would be a wrong prediction.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace as replace_field
from typing import NamedTuple

from msgspec.structs import replace

from elbowroom.api.consolidation import is_tainted
from elbowroom.autoscaling.model.consolidation.blockers import Blockers
from elbowroom.autoscaling.model.relocation import Relocator
from elbowroom.cluster.movable import VolumeSet
from elbowroom.kube.meta import ObjectMeta, OwnerReference
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ClaimSource, Pod, PodSpec, Volume
from elbowroom.scheduling import placement, pod_topology, volume_affinity
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_index import NodeSet, union
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.pods import leaves_on_drain

RESOURCES = ("cpu", "memory", "pods")
# The owner's kind of a made-up pod, which stands for a moving PVC that no pod uses.
IDLE_CLAIM = "PersistentVolumeClaim"
# kube-scheduler scores every node of a small cluster, and a sample of a large one.
_ALL_SCORED_UP_TO, _SAMPLE = 100, 8


class BoundPod(NamedTuple):
    pod_info: PodInfo
    node_info: NodeInfo


def set_of(node_infos: Iterable[NodeInfo]) -> NodeSet:
    return union(1 << each.slot for each in node_infos)


def uncordoned(node: Node) -> Node:
    kept = tuple(each for each in node.spec.taints if each.key != placement.CORDON.key)
    return replace(node, spec=replace(node.spec, unschedulable=False, taints=kept))


class Packer:
    def __init__(self, relocator: Relocator, blockers: Blockers) -> None:
        self.scheduler = relocator.scheduler
        # How many pods have been placed or refused. It measures a search with no clock.
        self.effort = 0
        self._relocator, self._blockers = relocator, blockers
        nodes = self.scheduler.node_infos.values()
        self._totals = [
            max(1, sum(x.allocatable.get(name, 0) for x in nodes)) for name in RESOURCES
        ]
        self._scored = _ALL_SCORED_UP_TO if len(nodes) <= _ALL_SCORED_UP_TO else _SAMPLE
        self._next_slot = 0
        # kube-scheduler takes a node with the candidates' taint only if no other has room.
        self._tainted = set_of(each for each in nodes if is_tainted(each.node))
        # By pod, the ways in which its replacement may be placed, the preferred one first.
        self._choices: dict[str, list[PendingPod]] = {}
        self._moving_claims: set[str] = set()
        self._takes_moves: NodeSet = 0

    def include_volumes(self, node_info: NodeInfo, sets: Sequence[VolumeSet]) -> None:
        """Let the node's pods take these volumes along. Call it outside any trial."""
        storages = (x for x in self._blockers.volumes.storages if x.status.moves_enabled)
        nodes = self.scheduler.node_infos
        self._takes_moves = self._takes_moves or set_of(
            nodes[each.name] for each in storages if each.name in nodes
        )
        for moving in sets:
            self._moving_claims.update(each.claim.key for each in moving.volumes)
            if not any(pod.spec.node_name for pod in moving.pods):
                self.scheduler.add_pod(PodInfo(_idle_pod(moving), {}, ()), node_info)

    def place_waiting(self, pods: Iterable[Pod], closed: NodeSet = 0) -> list[PendingPod]:
        """Give room to the pods that have no node. Return one of each kind that finds none."""
        left: dict[bytes, PendingPod] = {}
        for pending in map(self.scheduler.pending_pod, pods):
            self._choices[pending.pod.key] = [pending]
            if pending.equivalence_key not in left and not self._place(pending, closed, 0):
                left[pending.equivalence_key] = pending
        return [each for each in left.values() if not each.cause]

    def leaving(self, node_infos: Iterable[NodeInfo]) -> list[BoundPod]:
        """Return the pods that need another node, the hardest to place first."""
        found = [
            BoundPod(each, node_info)
            for node_info in node_infos
            for each in node_info.pods
            if leaves_on_drain(each.pod) and not each.pod.terminating
        ]
        return sorted(found, key=lambda each: self._hardness(each.pod_info))

    def hardest_first(self, node_infos: Iterable[NodeInfo]) -> list[NodeInfo]:
        """Sort nodes by their hardest pod, which needs its room before smaller pods take it."""

        def rank(node_info: NodeInfo) -> tuple[bool, float]:
            pods = self.leaving([node_info])
            return self._hardness(pods[0].pod_info)[:2] if pods else (False, -math.inf)

        return sorted(node_infos, key=rank)

    def move(
        self, pods: Sequence[BoundPod], closed: NodeSet, avoided: NodeSet = 0
    ) -> BoundPod | None:
        """Evict and place the pods one by one. Return the first that fits nowhere.

        `closed` nodes take no pod, and `avoided` ones only those that fit on no other.
        """
        while pods:
            postponed = []
            for each in pods:
                if self._move_one(each, closed, avoided):
                    continue
                if not _depends_on_other_pods(each.pod_info.pod):
                    return each
                postponed.append(each)
            if len(postponed) == len(pods):
                return postponed[0]
            pods = postponed
        return None

    def replace(self, evicted: BoundPod, closed: NodeSet, avoided: NodeSet = 0) -> bool:
        """Place the pod that the evicted one's controller would create."""
        pod = evicted.pod_info.pod
        if pod.spec.node_name and pod.controller is None:
            return True
        if pod.spec.volumes and not self._moving_claims.isdisjoint(pod.claim_keys):
            closed |= ~self._takes_moves
        return any(self._place(each, closed, avoided) for each in self._choices_for(evicted))

    def would_take(self, pending: PendingPod, node_info: NodeInfo) -> bool:
        """Whether the node would take the pod, if it were empty and not cordoned."""
        node, most = uncordoned(node_info.node), node_info.allocatable
        too_large = any(x > most.get(name, 0) for name, x in pending.pod_info.requests.items())
        # The trial takes out each of the node's pods, and puts it back.
        if too_large or not placement.may_run_on(pending.pod.spec, node):
            return False
        with self.scheduler.trial():
            empty = self.scheduler.replace_node(node_info, node)
            for each in node_info.pods:
                if not leaves_on_drain(each.pod):
                    self.scheduler.add_pod(each, empty)
            return self.scheduler.filter(pending, empty) is None

    def why_unplaced(self, stuck: BoundPod, closed: NodeSet) -> str:
        """Say why the pod fits on no open node, from the node of a sample that comes nearest."""
        pending = self._choices_for(stuck)[-1]
        if pending.problem:
            return pending.problem
        scheduler, found = self.scheduler, []
        wanted = scheduler.admitting(pending) & ~closed or ~closed
        with scheduler.trial():
            if not self._blockers.is_replaced_first(stuck.pod_info.pod):
                scheduler.remove_pod(*stuck)
            for node_info in itertools.islice(scheduler.nodes_in(wanted), self._scored):
                if failure := scheduler.filter(pending, node_info):
                    found.append((failure.rank, f"for example, {node_info.name} {failure.reason}"))
                elif any(node_info.lacking(pending.pod_info, [])):
                    return f"{node_info.name} has room only in place of its placeholders"
                else:
                    return f"the agent of {node_info.name} does not take moved volumes"
        return max(found, key=lambda each: each[0])[1] if found else "no other node stays"

    def restart_sampling(self) -> None:
        """Make the placements that follow independent of those before."""
        self._next_slot = 0

    def _move_one(self, old: BoundPod, closed: NodeSet, avoided: NodeSet) -> bool:
        pod = old.pod_info.pod
        # An old pod that runs until the new one is Ready counts against the new one's affinities.
        if pod.spec.affinity and self._blockers.is_replaced_first(pod):
            if placed := self.replace(old, closed, avoided):
                self.scheduler.remove_pod(*old)
            return placed
        self.scheduler.remove_pod(*old)
        if not (placed := self.replace(old, closed, avoided)):
            self.scheduler.add_pod(*old)
        return placed

    def _choices_for(self, evicted: BoundPod) -> list[PendingPod]:
        pod = evicted.pod_info.pod
        if (choices := self._choices.get(pod.key)) is None:
            pods = _keeping_its_spread(pod, evicted.node_info.node)
            choices = [self._relocator.replacement(x, self._moving_claims) for x in pods]
            if pod.controller and pod.controller.kind == IDLE_CLAIM:
                choices = [replace_field(x, pod_info=PodInfo(x.pod, {}, ())) for x in choices]
            self._choices[pod.key] = choices
        return choices

    def _place(self, pending: PendingPod, closed: NodeSet, avoided: NodeSet) -> bool:
        self.effort += 1
        scheduler, requests = self.scheduler, pending.pod_info.requests
        with_room = scheduler.with_free_room(pending) & ~closed
        staying = with_room & ~avoided
        for nodes in (staying & ~self._tainted, staying & self._tainted, with_room & avoided):
            remaining = self._in_turn(nodes)
            while sample := list(itertools.islice(remaining, self._scored)):
                if self._scored == _SAMPLE:
                    self._next_slot = sample[-1].slot + 1
                sample.sort(key=lambda each: -_score(requests, each))
                for node_info in sample:
                    if scheduler.filter(pending, node_info) is None:
                        scheduler.assume(pending, node_info)
                        return True
                    self.effort += 1
        return False

    def _in_turn(self, nodes: NodeSet) -> Iterator[NodeInfo]:
        later = nodes >> self._next_slot << self._next_slot
        return itertools.chain(*map(self.scheduler.nodes_in, (later, nodes ^ later)))

    def _hardness(self, pod_info: PodInfo) -> tuple[bool, float, str]:
        spec, requests = pod_info.pod.spec, pod_info.requests
        is_bound = bool(spec.node_selector or spec.affinity or spec.volumes or pod_info.ports)
        is_bound |= any("/" in name for name in requests)
        cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
        return not is_bound, -max(cpu / self._totals[0], memory / self._totals[1]), pod_info.pod.key


def _score(requests: Mapping[str, int], node_info: NodeInfo) -> float:
    """Add up the scores of the plug-ins NodeResourcesFit and NodeResourcesBalancedAllocation."""
    free, total = node_info.free, node_info.allocatable
    cpu = (free["cpu"] - requests.get("cpu", 0)) / (total.get("cpu") or 1)
    memory = (free["memory"] - requests.get("memory", 0)) / (total.get("memory") or 1)
    return (cpu + memory) / 2 + 1 - abs(cpu - memory) / 2


def _depends_on_other_pods(pod: Pod) -> bool:
    return bool(pod_topology.affinity_terms(pod) or pod.spec.topology_spread_constraints)


def _keeping_its_spread(pod: Pod, node: Node) -> list[Pod]:
    """Turn a preferred spread over zones into a rule: meet it, or else stay in the same zone."""
    constraints, labels = pod.spec.topology_spread_constraints, node.metadata.labels
    preferred = {
        each.topology_key: labels[each.topology_key]
        for each in constraints
        if each.when_unsatisfiable != "DoNotSchedule"
        and each.topology_key in labels
        and not volume_affinity.names_a_node(each.topology_key)
    }
    if not preferred:
        return [pod]
    required = tuple(
        replace(x, when_unsatisfiable="DoNotSchedule") if x.topology_key in preferred else x
        for x in constraints
    )
    specs = (
        replace(pod.spec, topology_spread_constraints=required),
        replace(pod.spec, node_selector=(pod.spec.node_selector or {}) | preferred),
    )
    return [Pod(pod.metadata, spec) for spec in specs]


def _idle_pod(moving: VolumeSet) -> Pod:
    claims = [each.claim for each in moving.volumes]
    owner = OwnerReference(kind=IDLE_CLAIM, name=claims[0].name, controller=True)
    name = f"(claim {claims[0].name})"
    names = ObjectMeta(name, claims[0].metadata.namespace, owner_references=(owner,))
    volumes = tuple(Volume(each.name, ClaimSource(each.name)) for each in claims)
    return Pod(names, PodSpec(volumes=volumes))
