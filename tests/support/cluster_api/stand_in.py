"""A stand-in for Cluster API's MachineDeployment, MachineSet and topology controllers.

tests/nodegroups/cluster_api/test_contract.py holds it to the real ones.
"""

import hashlib
import itertools
import json

import msgspec

from elbowroom.kube.objects.node import NODES
from tests.support.cluster_api import kinds, loop
from tests.support.cluster_api.kinds import CLUSTERS, DEPLOYMENTS, MACHINES, SETS, VMS
from tests.support.cluster_api.stand_in_machines import FINALIZER, MachineController, is_paused

_HASH_LABEL = "machine-template-hash"
_REVISION = "machinedeployment.clusters.x-k8s.io/revision"
_serials = itertools.count(1)


class StandIn:
    def __init__(self, management, workload):
        self._client, self._workload = management, workload
        self._machines = MachineController(management, workload)
        # By UID: what was last applied to the object.
        self._propagated = {}

    async def run(self):
        watched = (self._client, (*kinds.CORE, VMS)), (self._workload, [NODES])
        await loop.on_each_change(self._reconcile, *watched)

    async def _reconcile(self):
        clusters = {each.name: each for each in await loop.listed(self._client, CLUSTERS)}
        deployments = await loop.listed(self._client, DEPLOYMENTS)
        sets = await loop.listed(self._client, SETS)
        machines = await loop.listed(self._client, MACHINES)
        outdated = set()
        for deployment in deployments:
            own = sorted(_owned_by(deployment, sets), key=_revision)
            members = {each.name: _owned_by(each, machines) for each in own}
            old = [x for x in own if x.metadata.labels[_HASH_LABEL] != _hash(deployment)]
            outdated |= {machine.name for each in old for machine in members[each.name]}
            cluster = clusters.get(deployment.spec["clusterName"])
            if cluster and not await self._follow_topology(cluster, deployment):
                await self._reconcile_deployment(cluster, deployment, own, old, members)
        await self._machines.reconcile(clusters, machines, outdated)

    async def _follow_topology(self, cluster, deployment):
        workers = cluster.spec.get("topology", {}).get("workers", {})
        name = deployment.metadata.labels.get(f"topology.{kinds.GROUP}/deployment-name")
        for entry in workers.get("machineDeployments", ()):
            if entry["name"] != name:
                continue
            # By server-side apply, so the field is removed when the entry no longer has it.
            spec = {key: entry[key] for key in entry.keys() & {"replicas"}}
            if self._propagated.get(deployment.uid) != spec or not (
                spec.items() <= deployment.spec.items()
            ):
                self._propagated[deployment.uid] = spec
                body = kinds.manifest(deployment.name, spec, uid=deployment.uid)
                await self._client.apply(DEPLOYMENTS, body)
                return True
        return False

    async def _reconcile_deployment(self, cluster, deployment, own, old, members):
        if deployment.terminating:
            return
        paused = is_paused(cluster, deployment)
        source = deployment.spec["template"]["spec"]["infrastructureRef"]
        template = await self._client.find(kinds.VM_TEMPLATES, source["name"], kinds.NAMESPACE)
        # No MachineSet is made for a missing template, and the spec does not count as observed.
        acts = not paused and (template or len(old) < len(own))
        if acts:
            await self._size_sets(deployment, own, old, members)
        for each in own:
            if not is_paused(cluster, each):
                grows = each not in old or "rollingUpdate" in deployment.spec["rollout"]["strategy"]
                await self._reconcile_set(each, members[each.name], grows)
        await self._report(deployment, paused, acts, template, old, members)

    async def _size_sets(self, deployment, own, old, members):
        wanted = deployment.spec["replicas"]
        new = next((each for each in own if each not in old), None)
        if deployment.spec.get("paused") and own:
            if len(active := [x for x in own if x.spec["replicas"]] or own[-1:]) == 1:
                await self._resize(SETS, active[0], wanted)
            return
        body = _set_manifest(deployment, max(map(_revision, old), default=0) + 1)
        if new is None:
            await self._client.apply(SETS, body | {"spec": body["spec"] | {"replicas": 0}})
            return
        # OnDelete has none.
        limits = deployment.spec["rollout"]["strategy"].get("rollingUpdate")
        total = sum(max(x.spec["replicas"], len(members[x.name])) for x in own)
        room = max(wanted + (limits["maxSurge"] if limits else 0) - total, 0)
        body["spec"]["replicas"] = min(wanted, new.spec["replicas"] + room)
        if (
            self._propagated.get(new.uid) != body
            or new.spec["replicas"] != body["spec"]["replicas"]
        ):
            self._propagated[new.uid] = body
            await self._client.apply(SETS, body)
            return
        if not limits:
            for each in old:
                await self._resize(SETS, each, min(each.spec["replicas"], len(members[each.name])))
            return
        leaving = sum(max(len(members[x.name]) - x.spec["replicas"], 0) for x in own)
        available = sum(x.condition("Available")[0] == "True" for x in members[new.name])
        serving = sum(x.spec["replicas"] for x in old) + min(available, new.spec["replicas"])
        spare = serving - leaving - max(wanted - limits["maxUnavailable"], 0)
        for each in old:
            fewer = max(min(each.spec["replicas"], spare), 0)
            await self._resize(SETS, each, each.spec["replicas"] - fewer)
            spare -= fewer

    async def _resize(self, resource, item, replicas):
        if differs := item.spec["replicas"] != replicas:
            patch = {"spec": {"replicas": replicas}}
            await self._client.patch(resource, item, patch, if_unchanged=True)
        return differs

    async def _reconcile_set(self, machine_set, machines, grows):
        """A Machine that is being deleted still counts, so its replacement waits for it."""
        surplus = len(machines) - machine_set.spec["replicas"]
        for _ in range(-surplus if grows else 0):
            await self._create_machine(machine_set)
        doomed = sorted(machines, key=_deletion_order)[: max(surplus, 0)]
        for each in machines:
            if each.terminating:
                continue
            if each in doomed or each.condition("HealthCheckSucceeded")[0] == "False":
                await self._client.delete(MACHINES, each)
            else:
                await self._propagate(machine_set, each)
        await loop.set_status(self._client, SETS, machine_set, **_counts(machine_set, machines))

    async def _propagate(self, machine_set, machine):
        copied = _machine_metadata(machine_set)
        if self._propagated.get(machine.uid) != copied:
            self._propagated[machine.uid] = copied
            names = {"name": machine.name, "namespace": kinds.NAMESPACE, "uid": machine.uid}
            await self._client.apply(MACHINES, {"metadata": names | copied})

    async def _create_machine(self, machine_set):
        spec = machine_set.spec["template"]["spec"]
        source = spec["infrastructureRef"]["name"]
        template = await self._client.find(kinds.VM_TEMPLATES, source, kinds.NAMESPACE)
        if template is None:
            return
        name = f"{machine_set.name}-{next(_serials):05}"
        labels = _machine_metadata(machine_set)["labels"]
        body = kinds.manifest(
            name,
            spec | {"infrastructureRef": kinds.reference(VMS, name)},
            labels=labels,
            finalizers=[FINALIZER],
            ownerReferences=[_owner(SETS, machine_set)],
        )
        machine = await self._client.create(MACHINES, body)
        await self._propagate(machine_set, machine)
        owners = [_owner(MACHINES, machine)]
        vm = template.spec["template"]["spec"]
        await self._client.create(
            VMS, kinds.manifest(name, vm, labels=labels, ownerReferences=owners)
        )

    async def _report(self, deployment, paused, acts, template, old, members):
        machines = [machine for each in members.values() for machine in each]
        outdated = sum(len(members[each.name]) for each in old)
        wanted, count = deployment.spec["replicas"], len(machines)
        source = deployment.spec["template"]["spec"]["infrastructureRef"]
        missing = "" if template else f"blocked because {source['kind']} does not exist"
        growth = f"Scaling up from {count} to {wanted} replicas" + (missing and f" is {missing}")
        remediating = any(x.condition("HealthCheckSucceeded")[0] == "False" for x in machines)
        states = {
            "RollingOut": (outdated, ""),
            "ScalingUp": (count < wanted, growth),
            "ScalingDown": (count > wanted, ""),
            "Remediating": (remediating, ""),
            "Paused": (paused, ""),
        }
        conditions = {
            type: (True, type, message) if holds else (False, f"Not{type}")
            for type, (holds, message) in states.items()
        }
        if missing and count >= wanted:
            conditions["ScalingUp"] += (f"Scaling up would be {missing}",)
        fields = _counts(deployment, machines) | {"upToDateReplicas": count - outdated}
        if not acts:
            del fields["observedGeneration"]
        if paused:
            conditions = {type: _as_before(deployment, type) for type in states} | {
                "Paused": conditions["Paused"]
            }
        await loop.set_status(
            self._client, DEPLOYMENTS, deployment, conditions, **({} if paused else fields)
        )


def _as_before(item, type):
    status, reason, message = item.condition(type)
    return status == "True", reason or f"Not{type}", message


def _owned_by(owner, items):
    return [each for each in items if each.controller and each.controller.uid == owner.uid]


def _owner(resource, item):
    return msgspec.to_builtins(resource.owner(item))


def _revision(machine_set):
    return int(machine_set.metadata.annotations[_REVISION])


def _hash(deployment):
    """Of what a rollout follows. The template's metadata changes in place."""
    text = json.dumps(deployment.spec["template"]["spec"], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:5]


def _set_manifest(deployment, revision):
    template = deployment.spec["template"]
    labels = template["metadata"]["labels"] | {_HASH_LABEL: _hash(deployment)}
    spec = {
        "clusterName": deployment.spec["clusterName"],
        "selector": {"matchLabels": labels},
        "template": template | {"metadata": template["metadata"] | {"labels": labels}},
    }
    return kinds.manifest(
        f"{deployment.name}-{_hash(deployment)}",
        spec,
        labels=labels,
        annotations=deployment.metadata.annotations | {_REVISION: str(revision)},
        ownerReferences=[_owner(DEPLOYMENTS, deployment)],
    )


def _machine_metadata(machine_set):
    metadata = machine_set.spec["template"]["metadata"]
    return metadata | {"labels": metadata["labels"] | {kinds.SET_LABEL: machine_set.name}}


def _deletion_order(machine):
    healthy = machine.node_name and machine.condition("NodeHealthy")[0] != "False"
    marked = kinds.DELETE_MACHINE in machine.metadata.annotations
    rank = [machine.terminating, marked, not healthy, True].index(True)
    return rank, machine.name


def _counts(owner, machines):
    ready = sum(each.condition("Ready")[0] == "True" for each in machines)
    return {
        "replicas": len(machines),
        "readyReplicas": ready,
        "availableReplicas": ready,
        "observedGeneration": owner.metadata.generation,
    }
