"""Replaces the nodes that were made from older settings, within the limits of `rollout`."""

from elbowroom.api.nodegroup_status import OUTDATED, Member
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.providers.cloudstack.plan_input import GroupPlan, PlanInput


class RollingUpdate:
    def __init__(self, it: PlanInput, plan: GroupPlan, wanted: int) -> None:
        self._it, self._plan, self._wanted = it, plan, wanted
        self._limits = it.group.spec.rollout
        self._outdated = [x for x in plan.counted if x.revision != it.revision]
        found = {x.name: scale_down.deletion_blocker(it.cluster, x.name) for x in self._outdated}
        self._held = {name: problem for name, problem in found.items() if problem}
        self._due: list[Member] = []
        if wanted and len(self._outdated) > len(self._held) and not self._limits.paused:
            # A scale-down in mid-roll looks like a surge, so its marked node goes with the roll.
            self._due = [
                member
                for member in plan.counted
                if member.revision != it.revision or self._marked(member)
                if not scale_down.deletion_blocker(it.cluster, member.name)
            ]
        # Some CNIs need no block. Others report Ready without the one that they need.
        nodes = (it.cluster.node(member.name) for member in plan.own)
        self._needs_block = any(node and node.has_block for node in nodes)

    @property
    def surge(self) -> int:
        """How many members the group may count beyond `replicas`."""
        return min(self._limits.max_surge, len(self._due))

    def advance(self) -> int:
        """Sends on their way the nodes that can be spared. Gives how many VMs to buy."""
        plan = self._plan
        self._retire()
        due = sum(member.counted for member in self._due)
        leaving = sum(member.reason == OUTDATED for member in plan.own)
        short = self._wanted - len(plan.counted)
        self._report(due + leaving)
        if not (due or leaving):
            return short
        # Those that are leaving still hold a VM, an address and a block.
        within = short - leaving
        missing = min(short + due, within + self._limits.max_surge)
        if missing > max(within, 0):
            room, wall = self._room()
            missing = min(missing, max(within, room))
            if missing <= 0 and not leaving and all(map(self._serves, self._staying())):
                plan.problems.append(wall)
        return missing

    def _retire(self) -> None:
        it, plan = self._it, self._plan
        if not self._due or it.cannot_deploy:
            return
        least = self._wanted - self._limits.max_unavailable
        awaited = sum(not self._serves(member) for member in self._staying())
        slack = len(plan.counted) - awaited - least
        spare = 0 if plan.setback else sum(map(self._serves, plan.counted)) - least
        for member in sorted(self._due, key=self._order)[: max(0, slack)]:
            serves = self._serves(member)
            if serves and spare <= 0:
                break
            spare -= serves
            member.phase, member.reason = "Draining", OUTDATED

    def _room(self) -> tuple[int, ConditionError]:
        """How many more VMs would get a pod block and an address."""
        it, counted = self._it, self._plan.counted
        walls = []
        if (blocks := it.free_blocks()) is not None:
            walls.append((blocks, "NoPodBlock", "would get no pod block: add a PodRange"))
        if it.free_addresses is not None:
            left = it.free_addresses - sum(not member.address for member in counted)
            text = f"would get no address in network {it.survey.network.name}: free one"
            walls.append((left, "NoNodeAddress", text))
        room, reason, text = min(walls, default=(self._wanted + self._limits.max_surge, "", ""))
        message = f"the roll waits, as a new node {text}, or set spec.rollout.maxUnavailable"
        return room, ConditionError(message, reason)

    def _report(self, left: int) -> None:
        it, plan = self._it, self._plan
        old = wording.counted(left + len(self._held), "node")
        if self._limits.paused:
            if self._outdated:
                message = (
                    f"spec.rollout.paused keeps {wording.counted(len(self._outdated), 'node')}"
                )
                plan.warnings.append(
                    ConditionError(f"{message} on older settings", "RolloutPaused")
                )
        elif left and (
            plan.setback or it.cannot_deploy or any(map(it.has_failed, self._staying()))
        ):
            plan.roll = ConditionError(f"the roll is halted, with {old} to go", "Rolling")
            message = f"the roll is halted until the new nodes are Ready, with {old} to go"
            plan.warnings.append(ConditionError(message, "RolloutHalted"))
        elif left:
            plan.roll = ConditionError(
                f"replacing nodes made from older settings: {old} to go", "Rolling"
            )
        else:
            plan.problems += [
                ConditionError(f"the roll leaves {name} as it is: {problem}", problem.reason)
                for name, problem in self._held.items()
            ]

    def _staying(self) -> list[Member]:
        due = {member.name for member in self._due}
        return [x for x in self._plan.counted if x.name not in due and x.name not in self._held]

    def _serves(self, member: Member) -> bool:
        node = self._it.cluster.node(member.name)
        if node is None or member.phase != "Joined":
            return False
        return node.ready and node.welcomed and (node.has_block or not self._needs_block)

    def _marked(self, member: Member) -> bool:
        node = self._it.cluster.node(member.name)
        return node is not None and node.marked

    def _order(self, member: Member) -> tuple[bool, bool, float]:
        return self._serves(member), not self._marked(member), self._it.cluster.load(member.name)
