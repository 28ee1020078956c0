"""How many replicas fit: on today's nodes, and on those that the groups would add by themselves."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import scale_up
from elbowroom.autoscaling.model.scale_up import Expansion
from elbowroom.cluster import walls, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Nearness
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.reports.plan import caveats, more_room
from elbowroom.reports.plan.answer import NodeShare, Plan
from elbowroom.reports.plan.replicas import REVISION_LABELS, Replicas
from elbowroom.scheduling import placement
from elbowroom.scheduling.node_info import Tenant
from elbowroom.scheduling.pods import is_placeholder
from elbowroom.scheduling.scheduler import Ask, Floor

_SURGE = "the rolling update, which needs room for new pods while the old ones still run"


def plan_each(snapshot: Snapshot, workloads: Sequence[Replicas]) -> list[Plan]:
    """Each finds the room that those before it leave."""
    if why := caveats.why_no_floor(snapshot):
        return [caveats.cannot_tell(_what(each), each.wanted, why, snapshot) for each in workloads]
    future = Expansion(snapshot, (each for each in snapshot[ALL_NODE_GROUPS] if each.spec.scaling))
    waiting = [
        future.floor.ask(pod)
        for pod in scale_up.waiting_pods(snapshot)
        if not is_placeholder(pod, snapshot.trust) and not any(each.owns(pod) for each in workloads)
    ]
    served = len(waiting) - len(future.place_all(scale_up.in_packing_order(waiting)))
    plans = [_plan(snapshot, future, each) for each in workloads]
    if served:
        plans[0].notes.append(f"Room goes first to {wording.counted(served, 'waiting pod')}.")
    if not snapshot.live and not snapshot[ALL_PODS]:
        plans[0].notes.append("The file has no pods, so its nodes count as empty.")
    return plans


def _plan(snapshot: Snapshot, future: Expansion, replicas: Replicas) -> Plan:
    floor = future.floor
    kept = _keep_running(floor, replicas)
    added, preempted, shares = future.added.copy(), floor.preempted, Counter(kept.values())
    queue = _Queue(floor, replicas, kept)
    plan = Plan(summary="", fits=True, wanted=replicas.wanted, count=0)
    plan.unknown = caveats.unread(snapshot)
    found = caveats.not_modelled(queue.next, floor, snapshot)
    plan.not_modelled = [*replicas.not_modelled, *dict.fromkeys(found)]
    while queue.left and (berth := future.place(queue.next, queue.following())):
        shares[berth.name] += 1
        queue.advance()
    plan.count, plan.fits = shares.total(), not queue.left
    small_blocks = []
    for name, berth in floor.berths.items():
        share = NodeShare(name, shares[name], added_by=berth.added_by)
        if refusal := floor.refusal(queue.next, berth):
            share.wall, share.reason = refusal.wall, refusal.reason
            if refusal.wall == "addresses" and refusal.nearness is Nearness.BARRED:
                small_blocks.append(name)
        plan.nodes.append(share)
    plan.notes = list(_notes(plan, len(kept), future.added - added, floor.preempted - preempted))
    if small_blocks:
        plan.notes.append(
            "The scheduler does not count addresses: it may put more pods on"
            f" {wording.listed(small_blocks, 5)} than can start there."
        )
    if not queue.next.tenant.requests.keys() & {"cpu", "memory"}:
        plan.notes.append("The pod requests no CPU and no memory, so neither limits the count.")
    plan.summary = f"{_what(replicas)} {'fits' if replicas.wanted == 1 else 'fit'}."
    if queue.left:
        wall = future.wall(queue.next)
        plan.wall, plan.reason = wall.wall, wall.reason
        stop = f"then {walls.STOPS[wall.wall]}"
        plan.summary = f"{caveats.some_fit(plan.count, _what(replicas))}; {stop}."
        if caveats.would_evict([queue.next], floor):
            plan.not_modelled.append(caveats.EVICTING)
        remedy = more_room.remedy(snapshot, future, queue.rest(), queue.left)
        plan.fix, plan.steps = remedy.fix, remedy.steps
    return plan


class _Queue:
    """The replicas that need a node. They are made one by one, as millions may be asked for."""

    def __init__(self, floor: Floor, replicas: Replicas, kept: dict[str, str]) -> None:
        self.left = replicas.wanted - len(kept)
        self._floor, self._replicas, self._kept = floor, replicas, kept
        self._asks = self._from(0)
        self._index, self.next = next(self._asks)

    def advance(self) -> None:
        self.left -= 1
        self._index, self.next = next(self._asks)

    def following(self) -> Iterator[Ask]:
        asks = islice(self._from(self._index + 1), min(self.left, scale_up.LOOKAHEAD) - 1)
        return (ask for _, ask in asks)

    def rest(self) -> Iterator[Ask]:
        return (ask for _, ask in islice(self._from(self._index), self.left))

    def _from(self, index: int) -> Iterator[tuple[int, Ask]]:
        replicas, ask = self._replicas, None
        while True:
            if replicas.pod_name(index) not in self._kept:
                if ask is None or replicas.ephemeral or replicas.lasting:
                    ask = self._floor.ask(*replicas.replica(index, self._floor.volumes.claims))
                yield index, ask
            index += 1


def _keep_running(floor: Floor, replicas: Replicas) -> dict[str, str]:
    """The node of each replica that runs already. Those that change make way for new ones."""
    terms, kept = _terms(Tenant.of(replicas.pod)), dict[str, str]()
    own = [
        (x, berth) for berth in floor.berths.values() for x in berth.tenants if replicas.owns(x.pod)
    ]
    names = None
    if replicas.kind == "StatefulSet":
        last = max((x.pod.name.rpartition("-")[2] for x, _ in own), key=_number, default="0")
        names = set(map(replicas.pod_name, range(min(replicas.wanted, _number(last) + 1))))
    for tenant, berth in own:
        pod = tenant.pod
        stays = len(kept) < replicas.wanted and (names is None or pod.name in names)
        if stays and _terms(tenant) == terms and placement.selects(replicas.pod.spec, berth.node):
            kept[pod.name] = berth.name
            revision = REVISION_LABELS.get(replicas.kind, "")
            if revision in pod.metadata.labels:
                replicas.pod.metadata.labels[revision] = pod.metadata.labels[revision]
        else:
            floor.lift(tenant, berth)
            if stays and replicas.kind == "Deployment" and _SURGE not in replicas.not_modelled:
                replicas.not_modelled.append(_SURGE)
    return kept


def _terms(tenant: Tenant) -> object:
    spec = tenant.pod.spec
    return tenant.requests, tenant.ports, spec.affinity, spec.topology_spread_constraints


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 7 else 0


def _what(replicas: Replicas) -> str:
    noun = "placeholder" if replicas.kind == "Headroom" else "replica"
    return f"{wording.counted(replicas.wanted, noun)} of {replicas}"


def _notes(plan: Plan, kept: int, added: Counter[str], preempted: int) -> Iterator[str]:
    if kept:
        yield f"The count includes {wording.counted(kept, 'replica')} in place already."
    if later := sum(each.count for each in plan.nodes if each.added_by):
        yield f"The count includes {wording.counted(later, 'replica')} on nodes yet to come."
    for group, nodes in added.items():
        yield f"NodeGroup {group} would add {wording.counted(nodes, 'node')}."
    if preempted:
        yield f"{wording.counted(preempted, 'placeholder')} would give way."
