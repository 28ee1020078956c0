"""Plans the NodeGroups of a release: their largest sizes, and the nodes that a change removes."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, GROUP_LABEL, NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.autoscaling.model.scale_up_limits import ScaleUpLimits, largest_size, size_of
from elbowroom.cluster import wording
from elbowroom.cluster.movable import VolumeSet
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import ALL_PERSISTENT_VOLUMES
from elbowroom.nodegroups.model import scale_down, template, template_node
from elbowroom.nodegroups.model.move_targets import MoveTargets
from elbowroom.reports.plan import adding, applying, caveats, node_failure, plan_report, remedies
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.scheduling import placement
from elbowroom.scheduling.eviction import BudgetCounts
from elbowroom.scheduling.pods import PodRole, leaves_on_drain, role
from elbowroom.scheduling.refusal import Refusal

if TYPE_CHECKING:
    from elbowroom.nodegroups.cluster_cache import CachedClusterState


def plan(snapshot: Snapshot, groups: Sequence[NodeGroup]) -> list[PlanReport]:
    """Plan and apply the groups. The nodes that they would remove leave the snapshot."""
    before = {each.name: each for each in snapshot[ALL_NODE_GROUPS]}
    groups = [_as_applied(each, before.get(each.name)) for each in groups]
    sizes = _largest_sizes(snapshot.copy(), groups, before)
    applying.store(snapshot, ALL_NODE_GROUPS, groups)
    for group, report in zip(groups, sizes, strict=True):
        if group.name in before and group.status.members:
            _Change(snapshot, group, report).plan()
        elif template.revision(before.get(group.name, group)) != template.revision(group):
            report.not_modelled.append(
                f"the size of a node of NodeGroup {group.name}, which changes"
            )
    return [
        plan_report.about(x, "NodeGroup", "", y.name) for x, y in zip(sizes, groups, strict=True)
    ]


def _as_applied(group: NodeGroup, old: NodeGroup | None) -> NodeGroup:
    """A manifest without `replicas` keeps the present number, within its `scaling`."""
    replicas = old.spec.replicas if old and group.spec.replicas is None else group.spec.replicas
    if replicas is not None and group.spec.scaling and group.spec.scaling.by == "Elbowroom":
        replicas = min(replicas, group.spec.scaling.max)
    return replace(group, spec=replace(group.spec, replicas=replicas), status=(old or group).status)


def _largest_sizes(
    snapshot: Snapshot, groups: Sequence[NodeGroup], before: dict[str, NodeGroup]
) -> list[PlanReport]:
    """Grow each group in turn as far as it may, with the addresses that the earlier ones leave."""

    def sized(group: NodeGroup, size: int) -> NodeGroup:
        return replace(group, spec=replace(group.spec, replicas=size, scaling=None))

    now = {
        x.name: min(size_of(before[x.name]), largest_size(x)) for x in groups if x.name in before
    }
    applying.store(snapshot, ALL_NODE_GROUPS, [sized(x, now.get(x.name, 0)) for x in groups])
    reports, grown = [], list[str]()
    for group in groups:
        size, wanted, limits = now.get(group.name, 0), largest_size(group), ScaleUpLimits(snapshot)
        current = limits.groups[group.name]
        remaining = limits.addresses_for(current)
        if remaining.count is not None:
            labels = (each.metadata.labels for each in limits.without_pod_cidr)
            blockless = sum(each.get(GROUP_LABEL) == group.name for each in labels)
            remaining = dataclasses.replace(remaining, count=remaining.count + size - blockless)
        what = f"{wording.counted(wanted, 'node')} of NodeGroup {group.name}"
        report = adding.within_limits(limits, remaining, wanted, what)
        if report.fits is False:
            node, more = limits.templates[group.name], wanted - size
            remedy = remedies.for_more_nodes(snapshot, limits, node, current, more, report.wall)
            caveats.add_remedy(report, remedy)
            if grown:
                others = wording.listed(grown)
                report.notes.append(f"NodeGroup {group.name} has the addresses left by {others}.")
        if wanted > size:
            report.not_modelled.append("the cloud's own limits and capacity")
        if (report.count or 0) > size:
            applying.store(snapshot, ALL_NODE_GROUPS, [sized(group, report.count or 0)])
            grown.append(group.name)
        reports.append(report)
    return reports


def _without_claims(pod: Pod, keys: set[str]) -> Pod:
    namespace = pod.metadata.namespace
    kept = tuple(x for x in pod.spec.volumes if f"{namespace}/{pod.claim_name(x)}" not in keys)
    return replace(pod, spec=replace(pod.spec, volumes=kept))


class _Change:
    """What applying a NodeGroup does to the nodes that it has."""

    def __init__(self, snapshot: Snapshot, group: NodeGroup, report: PlanReport) -> None:
        # Only a changed NodeGroup needs the operator's caches, which are slow to import.
        from elbowroom.nodegroups.snapshot_state import cluster_state_of

        self._snapshot, self._group, self._report = snapshot, group, report
        self._cluster: CachedClusterState = cluster_state_of(snapshot)
        self._revision = template.revision(group)
        self._members = [self._with_revision(each) for each in group.status.members]

    def plan(self) -> None:
        group, report = self._group, self._report
        own = [each for each in self._members if each.is_replica]
        surplus = max(0, len(own) - size_of(group))
        chosen, kept = scale_down.choose(
            self._cluster, self._members, surplus, group.nodes_to_remove, self._revision, group
        )
        leaving = [each.name for each in chosen]
        staying = [each for each in own if each.name not in leaving]
        outdated = [each.name for each in staying if each.revision != self._revision]
        if not (size_of(group) and self._revision):
            outdated = []
        if outdated and group.spec.rollout.paused:
            nodes, outdated = wording.counted(len(outdated), "node"), []
            report.notes.append(f"NodeGroup {group.name} is paused, and keeps {nodes} as they are.")
        effects, stalls = [], list[Refusal]()
        if surplus:
            effects.append(f"remove {wording.counted(surplus, 'node')}")
            if len(chosen) < surplus:
                stalls += self._held([x.name for x in staying]) or [
                    Refusal("nodes", str(each), "") for each in kept
                ]
            stalls += (*self._move_volumes(leaving), *self._remove(leaving))
        # Once a shrink is done, no more than `replicas` nodes are left to replace.
        if replaced := min(len(outdated), size_of(group)):
            effects.append(f"replace {wording.counted(replaced, 'node')}")
            stalls += (*self._held(outdated), *self._budgets(outdated), *self._no_surge())
            stalls += self._unwelcome(outdated)
            report.not_modelled.append(
                f"whether the pods of NodeGroup {group.name} fit while its nodes are replaced,"
                " and on the new nodes, whose size is known only once one has joined"
            )
        if moving := [x for x in leaving + outdated if self._sets_to_move(x)]:
            names = wording.listed(moving)
            report.notes.append(f"NodeGroup {group.name} would move the volumes of {names}.")
            report.not_modelled.append(
                f"whether the volumes of {names} fit together on nodes that can run their pods"
            )
        if effects:
            self._conclude(f"NodeGroup {group.name} would {' and '.join(effects)}", stalls)

    def _conclude(self, effect: str, stalls: list[Refusal]) -> None:
        report, stalls = self._report, list({each.reason: each for each in stalls}.values())
        if stalls and report.fits is not False:
            report.count = min(report.count or 0, size_of(self._group))
            caveats.refuse(report, f"{effect}, and that would stall", stalls.pop(0))
        else:
            report.summary = f"{effect}. {report.summary}"
        report.notes += [
            f"NodeGroup {self._group.name} would also stall: {x.reason}." for x in stalls
        ]

    def _with_revision(self, member: Member) -> Member:
        node = self._cluster.node(member.name)
        return replace(
            member, revision=member.revision or (node and node.revision) or self._revision
        )

    def _pods_on(self, names: Sequence[str]) -> list[Pod]:
        nodes = set(names)
        return [
            x for x in self._snapshot[ALL_PODS] if x.spec.node_name in nodes and leaves_on_drain(x)
        ]

    def _held(self, names: Sequence[str]) -> list[Refusal]:
        """Name the local volumes that keep these nodes from being destroyed, by their PVCs."""
        found = {x: scale_down.drain_blocker(self._cluster, self._group, x) for x in names}
        held = {name: blocker for name, blocker in found.items() if blocker}
        if not held:
            return []
        bound = self._snapshot[ALL_PERSISTENT_VOLUMES]
        claim_of = {x.name: x.spec.claim_ref.key for x in bound if x.spec.claim_ref}
        volumes = {
            x: sorted(claim_of.get(y, y) for y in self._cluster.local_volumes(x)) for x in held
        }
        parts = [f"{name} ({wording.listed(each, 4)})" for name, each in volumes.items()]
        first, reason = next(iter(held)), f"local volumes are on {wording.listed(parts, 5)}"
        if self._group.moves_volumes and (why := self._cluster.why_unmovable(first)):
            reason += f", and {why}"
        return [Refusal("volumes", reason, wording.sentence(held[first].advice))]

    def _sets_to_move(self, name: str) -> list[VolumeSet]:
        if not self._group.moves_volumes or self._cluster.why_unmovable(name):
            return []
        return [each for each in self._cluster.local.sets_on(name) if isinstance(each, VolumeSet)]

    def _move_volumes(self, names: Sequence[str]) -> list[Refusal]:
        """Free the pods from the volumes that a shrink moves, and name those that fit nowhere."""
        sets = [moving for name in names for moving in self._sets_to_move(name)]
        if not sets:
            return []
        moved = {each.claim.key for moving in sets for each in moving.volumes}
        freed = {id(pod): _without_claims(pod, moved) for moving in sets for pod in moving.pods}
        self._snapshot[ALL_PODS] = [freed.get(id(pod), pod) for pod in self._snapshot[ALL_PODS]]
        targets = MoveTargets.of(self._cluster, (), self._cluster.local.storages)
        others = targets.storages.keys() - {*names}
        stuck = [x.volumes[0].claim.key for x in sets if not targets.have_space([x], others)]
        reason = f"no other node has space for the volumes of claim {wording.listed(stuck, 3)}"
        return [Refusal("disk", reason, "Keep more nodes, or add disks.")] if stuck else []

    def _budgets(self, names: Sequence[str]) -> Iterator[Refusal]:
        budgets = BudgetCounts(self._snapshot)
        for pod in self._pods_on(names):
            found = budgets.guarding(pod)
            if len(found) > 1:
                keys = wording.listed([each.budget.key for each in found])
                reason = f"no pod can be evicted that several PodDisruptionBudgets select: {keys}"
                yield Refusal("nodes", reason, "Let only one PodDisruptionBudget select each pod.")
            elif found and (refusal := found[0].refusal(pod)):
                budget = f"PodDisruptionBudget {found[0].budget.key}"
                fix = f"Let {budget} allow one disruption, or run another healthy replica."
                yield Refusal("nodes", f"{budget} {refusal}", fix)

    def _no_surge(self) -> Iterator[Refusal]:
        """With no node to spare, a roll needs addresses for one more. It ignores `scaling.max`."""
        group, limits = self._group, ScaleUpLimits(self._snapshot)
        remaining = limits.addresses_for(group)
        if group.spec.rollout.max_unavailable or remaining.count != 0 or not remaining.limit:
            return
        node, unbounded = limits.templates[group.name], replace(group.spec, scaling=None)
        needs = remedies.for_more_nodes(
            self._snapshot, limits, node, replace(group, spec=unbounded), 1, "addresses"
        )
        fix = f"# Or set spec.rollout.maxUnavailable to 1.\n{needs.fix}"
        reason = f"the first new node has no addresses: {remaining.limit.reason}"
        yield Refusal("addresses", reason, fix, tuple(needs.changes))

    def _unwelcome(self, names: Sequence[str]) -> Iterator[Refusal]:
        """Find a pod that the new labels and taints leave without any node."""
        new = template_node.template_of(self._group).named("(next)")
        nodes = [new, *(each for each in self._snapshot[ALL_NODES] if each.name not in names)]
        for pod in self._pods_on(names):
            is_workload = role(pod, self._snapshot.trust) is PodRole.WORKLOAD
            if is_workload and not any(placement.may_run_on(pod.spec, each) for each in nodes):
                reason = f"the labels and taints of no node would then suit Pod {pod.key}"
                yield Refusal(
                    "placement", reason, "Change the pod's selector or tolerations first."
                )
                return

    def _remove(self, names: Sequence[str]) -> list[Refusal]:
        """Plan the drain of these nodes, and leave their pods waiting for what is planned next."""
        snapshot, nodes = self._snapshot, {each.name: each for each in self._snapshot[ALL_NODES]}
        if not (names := [name for name in names if name in nodes]):
            return []
        drain = node_failure.plan_outage(snapshot, drain=names)
        self._report.notes.append(
            f"NodeGroup {self._group.name} would drain {wording.listed(names)}."
        )
        self._report.not_modelled += drain.not_modelled
        if drain.fits is None:
            self._report.not_modelled.append(
                f"the drain of {wording.listed(names)}: {drain.reason}"
            )
        evicted = {id(each) for each in self._pods_on(names)}
        snapshot[ALL_PODS] = [
            Pod(x.metadata, replace(x.spec, node_name="")) if id(x) in evicted else x
            for x in snapshot[ALL_PODS]
            if id(x) in evicted or x.spec.node_name not in names
        ]
        snapshot[ALL_NODES] = [node for name, node in nodes.items() if name not in names]
        refusal = Refusal(drain.wall or "nodes", drain.reason or drain.summary, drain.fix or "")
        return [refusal] if drain.fits is False else []
