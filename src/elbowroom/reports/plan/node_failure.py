"""Whether the other nodes can take the pods of the busiest ones."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from elbowroom.autoscaling.model import scale_up
from elbowroom.autoscaling.model.scale_up import Expansion
from elbowroom.cluster import walls, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Refusal
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import Claim
from elbowroom.kube.taints import Taint
from elbowroom.reports.plan import caveats, more_room
from elbowroom.reports.plan.answer import NodeShare, Plan
from elbowroom.reports.plan.replicas import unbound_copy
from elbowroom.scheduling.node_info import Berth
from elbowroom.scheduling.pods import Role, role
from elbowroom.scheduling.scheduler import Ask, Floor

_UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoSchedule")
_WEIGHED = ("cpu", "memory", "pods")


def lose_nodes(snapshot: Snapshot, how_many: int) -> Plan:
    no_pods = None if snapshot.saw_all(ALL_PODS) else "the file has no Pods"
    if why := caveats.why_no_floor(snapshot) or no_pods:
        what = f"the pods of {wording.counted(how_many, 'node')}"
        return caveats.cannot_tell(what, 0, why, snapshot)
    future = Expansion(snapshot, growing=(), foresee=False)
    floor = future.floor
    lost = _busiest(floor)[:how_many]
    pods = [pod for berth in lost for pod in _workloads(berth)]
    for berth in lost:
        floor.remove_node(berth)
        spec = msgspec.structs.replace(
            berth.node.spec, taints=(*berth.node.spec.taints, _UNREACHABLE)
        )
        floor.add_node(msgspec.structs.replace(berth.node, spec=spec)).lost = True
    before = {name: set(berth.tenants) for name, berth in floor.berths.items()}
    asks = scale_up.in_packing_order(floor.ask(*_successor(pod, floor)) for pod in pods)
    left = future.place_all(asks)
    what = f"the {wording.counted(len(pods), 'pod')} of {wording.listed([x.name for x in lost], 5)}"
    plan = Plan(
        summary=f"The other nodes can take {what}." if lost else "No node is lost.",
        fits=not left,
        wanted=len(pods),
        count=len(pods) - len(left),
        nodes=[
            NodeShare(name, gained)
            for name, berth in floor.berths.items()
            if (gained := len(berth.tenants.keys() - before[name]))
        ],
        lost_nodes=[each.name for each in lost],
        not_modelled=_not_modelled(asks),
        unknown=caveats.unread(snapshot),
        notes=list(_notes(pods, left, floor)),
    )
    if left:
        [(wall, _)] = Counter(each.wall for each in left.values()).most_common(1)
        stuck = [ask for ask, refusal in left.items() if refusal.wall == wall]
        plan.wall, plan.reason = wall, f"for {stuck[0].pod.key}, {left[stuck[0]].reason}"
        plan.summary = (
            f"{caveats.some_fit(plan.count or 0, what)} elsewhere; then {walls.STOPS[wall]}."
        )
        if caveats.would_evict(left, floor):
            plan.not_modelled.append(caveats.EVICTING)
        movable = [ask for ask in left if not any(each.pin for each in ask.wants)]
        if movable:
            remedy = more_room.remedy(snapshot, future, iter(movable), len(movable))
            plan.fix, plan.steps = remedy.fix, remedy.steps
        else:
            plan.fix = (
                "These pods can run only beside their volumes: keep a replica on another node."
            )
    return plan


def _workloads(berth: Berth) -> list[Pod]:
    pods = (each.pod for each in berth.tenants)
    return [pod for pod in pods if role(pod, berth.trust) is Role.WORKLOAD and not pod.terminating]


def _busiest(floor: Floor) -> list[Berth]:
    """By the largest share of the cluster's CPU, memory or pod slots that their workloads take."""
    berths = floor.berths.values()
    totals = {x: sum(each.allocatable.get(x, 0) for each in berths) or 1 for x in _WEIGHED}

    def load(berth: Berth) -> float:
        own = [
            each.requests for each in berth.tenants if role(each.pod, berth.trust) is Role.WORKLOAD
        ]
        return max(sum(each.get(name, 0) for each in own) / totals[name] for name in _WEIGHED)

    return sorted(berths, key=lambda berth: -load(berth))


def _successor(pod: Pod, floor: Floor) -> tuple[Pod, dict[str, Claim]]:
    """The pod that its controller makes again, with new ephemeral volumes."""
    spec = msgspec.structs.replace(pod.spec, node_name="")
    namespace, claims = pod.metadata.namespace, {}
    for volume in (each for each in spec.volumes if each.ephemeral):
        if old := floor.volumes.claims.get(f"{namespace}/{pod.claim_name(volume)}"):
            claims[old.key] = unbound_copy(old, namespace, old.name)
    return Pod(pod.metadata, spec), claims


def _not_modelled(asks: list[Ask]) -> list[str]:
    doubts = (f"{x.doubt}: it is assumed to fit" for ask in asks for x in ask.wants if x.doubt)
    order = "the order in which pods return: the largest are placed first"
    return [*([order] if len({ask.shape for ask in asks}) > 1 else []), *dict.fromkeys(doubts)][:10]


def _notes(pods: list[Pod], left: dict[Ask, Refusal], floor: Floor) -> Iterator[str]:
    for wall in dict.fromkeys(each.wall for each in left.values()):
        keys = sorted(ask.pod.key for ask, refusal in left.items() if refusal.wall == wall)
        yield f"Stopped by {walls.NAMES[wall]}: {wording.listed(keys, 5)}."
    if bare := sorted(pod.key for pod in pods if not pod.controller):
        yield f"No controller would make these again: {wording.listed(bare, 5)}."
    if floor.preempted:
        yield f"{wording.counted(floor.preempted, 'placeholder')} would give way."
