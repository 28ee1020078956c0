"""Drives the planner against a MachineDeployment in memory, with a plain table for the Nodes.

`tests/nodegroups/cluster_api/test_contract.py` checks on the real controller what `reconcile` does.
"""

import itertools
from datetime import UTC, datetime, timedelta

import msgspec

from elbowroom.api.nodegroup import REMOVE_NODES, NodeGroup
from elbowroom.kube import meta
from elbowroom.kube.meta import BuiltInCondition, ObjectMeta, OwnerReference, find_condition
from elbowroom.kube.objects.node import Node
from elbowroom.nodegroups.cluster_cache import CORDONED, VM_ID, state_of
from elbowroom.nodegroups.controllers import status_builder, volume_plan
from elbowroom.nodegroups.providers.base import Progress, StepResult
from elbowroom.nodegroups.providers.clusterapi import objects, planner, sizing
from elbowroom.nodegroups.providers.clusterapi.objects import DELETE_MACHINE, HOOK
from elbowroom.nodegroups.providers.clusterapi.plan_input import PlanInput
from elbowroom.nodegroups.providers.clusterapi.state import DeploymentState


def group(name="w", **spec):
    reference = {"machineDeployment": "md", "namespace": "prod"}
    body = {"metadata": {"name": name, "generation": 1}, "spec": {"clusterAPI": reference} | spec}
    return meta.convert(body, NodeGroup)


class Bench:
    """Machine mN has the Node nN."""

    def __init__(self, machines, **spec):
        self.group, self.now = group(**spec), datetime(2030, 1, 1, tzinfo=UTC)
        self.deployment = objects.MachineDeployment(ObjectMeta("md", "prod"))
        self.cluster = objects.Cluster(ObjectMeta("c", "prod"))
        self.sets, self.machines, self.nodes, self.volumes = [], {}, {}, {}
        self.joins, self.has_control_plane, self.manager = True, True, ""
        # What the group has written to `replicas`, and the Nodes that are drained, or destroyed.
        self.scaled, self.drained, self.destroyed = [], set(), []
        self._numbers = itertools.count(1)
        self.roll()
        self.scale(machines, "kubectl")
        self.restart()
        self.reconcile()
        self.reconcile()

    def restart(self):
        self.running, self.results = {}, {}

    def node(self, name):
        return state_of(self.nodes[name]) if name in self.nodes else None

    def local_volumes(self, name):
        node = self.node(name)
        return [] if node and node.consent.covers_any else self.volumes.get(name, [])

    def why_unmovable(self, name):
        return None

    def load(self, name):
        return 0

    @property
    def phases(self):
        return {member.name: member.phase for member in self.group.status.members}

    @property
    def marked(self):
        return [name for name in self.machines if DELETE_MACHINE in self.notes(name)]

    @property
    def cordoned(self):
        return [name for name, node in self.nodes.items() if node.spec.unschedulable]

    def notes(self, machine):
        return self.machines[machine].metadata.annotations

    def is_hooked(self, node):
        return node in self.nodes and HOOK in self.notes(f"m{node[1:]}")

    def says(self, type="Ready"):
        found = find_condition(self.group.status.conditions, type)
        return f"{found.reason}: {found.message}" if found else ""

    def want(self, replicas, remove=""):
        self.group.metadata.generation += replicas != self.group.spec.replicas
        self.group.spec.replicas = replicas
        self.group.metadata.annotations = {REMOVE_NODES: remove}

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.settle()

    def scale(self, replicas, manager):
        self.deployment.spec.replicas, self.manager = replicas, manager
        self.deployment.metadata.generation += 1

    def roll(self):
        number = str(len(self.sets) + 1)
        metadata = ObjectMeta(f"set-{number}", annotations={objects.REVISION: number})
        self.sets.append(objects.MachineSet(metadata))
        self.deployment.metadata.generation += 1

    def delete(self, machine):
        self.machines[machine].metadata.deletion_timestamp = self.now

    def reconcile(self):
        """One pass of Cluster API's controllers. A RollingUpdate has a surge of one."""
        for name, machine in list(self.machines.items()):
            node = machine.status.node_ref.name
            if machine.terminating and not (node and HOOK in self.notes(name)):
                del self.machines[name]
                self.destroyed += [node] if self.nodes.pop(node, None) else []
            elif self.joins and not (node or machine.terminating):
                node = machine.status.node_ref.name = f"n{name[1:]}"
                self.nodes[node] = Node(ObjectMeta(node))
                self.nodes[node].status.conditions = (BuiltInCondition("Ready", "True"),)
        if (deployment := self.deployment) is None:
            return
        *older, current = self.sets
        wanted = deployment.spec.replicas
        deployment.status.observed_generation = deployment.metadata.generation
        old = [x for x in self.machines.values() if x.machine_set != current.name]
        surge = 0 if deployment.rolls_on_delete else 1
        current.spec.replicas = max(0, min(wanted, wanted + surge - len(old)))
        serving = sum(bool(x.status.node_ref.name) for x in self._live())
        if deployment.rolls_on_delete:
            for each in older:
                each.spec.replicas = sum(x.machine_set == each.name for x in old)
        elif serving > wanted and (shrinks := [each for each in older if each.spec.replicas]):
            shrinks[0].spec.replicas -= not any(each.terminating for each in old)
        for each in self.sets:
            self._sync(each)

    def _live(self):
        return [each for each in self.machines.values() if not each.terminating]

    def _sync(self, machine_set):
        def order(x):
            joined = bool(x.status.node_ref.name)
            return not x.terminating, DELETE_MACHINE not in x.metadata.annotations, joined

        own = [x for x in self.machines.values() if x.machine_set == machine_set.name]
        for machine in sorted(own, key=order)[: max(0, len(own) - machine_set.spec.replicas)]:
            self.delete(machine.name)
        for _ in range(machine_set.spec.replicas - len(own)):
            metadata = ObjectMeta(f"m{next(self._numbers)}", creation_timestamp=self.now)
            metadata.owner_references = (OwnerReference(name=machine_set.name, controller=True),)
            self.machines[metadata.name] = objects.Machine(metadata)

    def settle(self):
        for _ in range(100):
            before = self._everything()
            self.once()
            self.reconcile()
            if before == self._everything() and not self.results:
                return self
        raise AssertionError(f"no rest: {self.says()}")

    def until(self, holds):
        for _ in range(30):
            if holds():
                return
            self.once()
            if not holds():
                self.reconcile()
        raise AssertionError(f"never came: {self.says()}")

    def _everything(self):
        return msgspec.json.encode((self.group, self.deployment, self.machines, self.nodes))

    def once(self, starts=lambda: True):
        """One pass of the operator. A step that does not start stays under way."""
        progress, group = Progress(frozenset(self.running), dict(self.results)), self.group
        machines = list(self.machines.values())
        state = DeploymentState(None, self.deployment, self.sets, machines, self.cluster)
        state.replicas_managers, state.has_control_plane = [self.manager], self.has_control_plane
        names = {each.name: each.status.node_ref.name for each in machines}
        nodes = {key: self.nodes[name] for key, name in names.items() if name in self.nodes}
        plan = planner.plan(PlanInput(group, state, nodes, self, progress, self.now))
        volume_plan.report_moves(group, plan, self, {})
        group.status = status_builder.status_of(group, plan, self, progress, self.now)
        self.results = {}
        for step in plan.steps:
            assert step.key not in self.running
            self.running[step.key] = step, self.deployment and self.deployment.metadata.generation
        for key, (step, generation) in list(self.running.items()):
            if starts():
                self._act(step, generation)
                self.results[key] = StepResult(step.action)
                del self.running[key]

    def _act(self, step, generation):
        node = self.nodes.get(step.node, Node())
        match step.action:
            case "scale" if generation == self.deployment.metadata.generation:
                spares = sizing.removes_only_marked(self.machines.values(), step.replicas)
                if step.replicas < self.deployment.spec.replicas and not spares:
                    return
                self.scaled.append(step.replicas)
                self.scale(step.replicas, "elbowroom")
            case "annotate":
                if step.annotations.get(HOOK, "") is None and self.local_volumes(step.node):
                    return
                merged = step.machine.metadata.annotations | step.annotations
                step.machine.metadata.annotations = {
                    k: v for k, v in merged.items() if v is not None
                }
            case "welcome":
                node.metadata.labels |= step.labels
                node.metadata.annotations[VM_ID] = step.member.vm_id
            case "cordon" | "drain":
                node.spec.unschedulable, node.metadata.annotations[CORDONED] = True, "true"
                self.drained |= {step.node} if step.action == "drain" else set()
            case "uncordon":
                node.spec.unschedulable = False
                node.metadata.annotations.pop(CORDONED, None)
                self.drained.discard(step.node)
