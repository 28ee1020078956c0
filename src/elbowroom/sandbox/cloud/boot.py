"""Turns running VMs into simulated nodes, if the real API server accepts their token.

CKS joins its VMs by its own means, so those of the cluster named by `cks_joins` need none.
"""

import asyncio
import contextlib
import hashlib
import re
import ssl
import time
from pathlib import Path

import aiohttp
import structlog
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from elbowroom.kube import errors, tasks
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import CONTROL_PLANE_LABEL, NODES
from elbowroom.sandbox.cloud import guest
from elbowroom.sandbox.cloud.state import CloudTables, Record
from elbowroom.sandbox.machines.registration import Machine, node_manifest, set_power

_TICK_SECONDS = 0.05
_RETRY_SECONDS = 0.5
# Clear of the numbers, and so of the addresses, that `sandbox add-nodes` gives.
_FIRST_NUMBER = 2_000_000
_JOINING_GROUP = "system:bootstrappers:kubeadm:default-node-token"
_RESERVED_LABEL = re.compile(r"(.*\.)?(kubernetes|k8s)\.io/.*")
_KUBELET_LABEL = re.compile(r"((.*\.)?(kubelet|node)|topology)\.kubernetes\.io/.*")

log = structlog.get_logger()


class _CannotJoin(errors.Failure):
    pass


class Booter:
    """Joins VMs to the API server on this port only, whatever a VM's user data names."""

    def __init__(self, state: CloudTables, client: Client, port: int, authority: Path) -> None:
        self._state = state
        self._client = client
        self._endpoint = f"127.0.0.1:{port}"
        self._trust = ssl.create_default_context(cafile=authority)
        key = x509.load_pem_x509_certificate(authority.read_bytes()).public_key()
        der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self._ca_hash = f"sha256:{hashlib.sha256(der).hexdigest()}"
        # By VM id: its node's name and whether it runs, or when to try its join again.
        self._nodes: dict[str, tuple[str, bool]] = {}
        self._retry_at: dict[str, float] = {}
        # By VM id, the names of the nodes that CKS has joined.
        self._cks_nodes: dict[str, str] = {}

    async def run(self) -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=self._trust)) as http:
            self._http = http
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                ids = {*self._state.tables["virtualmachine"], *self._nodes}
                await tasks.for_each(ids, self._sync_vm, at_once=8)

    async def _sync_vm(self, id: str) -> None:
        vm = self._state.tables["virtualmachine"].get(id)
        running = vm is not None and vm["state"] == "Running"
        if time.monotonic() < self._retry_at.get(id, 0):
            return
        try:
            role = self._cks_role(vm) if vm else None
            if id in self._cks_nodes and not role:
                # CKS runs `kubectl delete node`.
                if node := await self._client.find(NODES, self._cks_nodes[id]):
                    await self._client.delete(NODES, node)
                del self._cks_nodes[id], self._nodes[id]
            elif id in self._nodes:
                name, was_running = self._nodes[id]
                if running != was_running and (node := await self._client.find(NODES, name)):
                    await set_power(self._client, node, running)
                self._nodes[id] = name, running
                if vm is None:
                    del self._nodes[id]
            elif vm and running and role:
                self._cks_nodes[id] = await self._join_for_cks(vm, role)
                self._nodes[id] = self._cks_nodes[id], True
            elif vm and running and (join := self._join_of(vm)):
                await self._join(vm, join)
                self._nodes[id] = join.name, True
        except (errors.Failure, aiohttp.ClientError, TimeoutError) as error:
            if id not in self._retry_at:
                log.warning("a VM cannot join", vm=vm and vm["name"], error=str(error))
            self._retry_at[id] = time.monotonic() + _RETRY_SECONDS

    def _cks_role(self, vm: Record) -> str | None:
        """Return the VM's role in the CKS cluster that the sandbox stands for, if it has joined."""
        clusters = self._state.where("kubernetescluster", name=self._state.settings.cks_joins)
        joined = (x["_map"].get(vm["id"]) for x in clusters if vm["name"] in x["_nodes"])
        return next(joined, None)

    async def _join_for_cks(self, vm: Record, role: str) -> str:
        name, control = str(vm["name"]).lower(), role == "control"
        labels = {CONTROL_PLANE_LABEL: ""} if control else {}
        taints = [{"key": CONTROL_PLANE_LABEL, "effect": "NoSchedule"}] if control else []
        machine = Machine(str(vm["cpunumber"]), f"{vm['memory']}Mi", labels=labels)
        spec = {"providerID": f"external-cloudstack://{vm['id']}", "taints": taints}
        await self._register(vm, name, machine, spec)
        return name

    def _join_of(self, vm: Record) -> guest.Join | None:
        if vm["templatename"] == "no-kubeadm":
            return None
        if "_typed" in vm:
            return guest.from_command(vm["_typed"], vm["name"])
        return guest.from_user_data(vm["_userdata"], vm["id"]) if vm["_userdata"] else None

    async def _join(self, vm: Record, join: guest.Join) -> None:
        if join.endpoint != self._endpoint or self._ca_hash not in join.ca_hashes:
            raise _CannotJoin(f"its endpoint {join.endpoint} or its CA hash is not this cluster's")
        pairs = filter(None, join.kubelet.get("node-labels", "").split(","))
        labels = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
        for key in labels:
            if _RESERVED_LABEL.fullmatch(key) and not _KUBELET_LABEL.fullmatch(key):
                raise _CannotJoin(f"the kubelet may not set the label {key}")
        await self._authenticate(join.token)
        pods, groups = int(join.kubelet.get("max-pods", 110)), self._volume_groups(vm, join)
        machine = Machine(str(vm["cpunumber"]), f"{vm['memory']}Mi", pods, labels, groups)
        spec = {"providerID": join.kubelet.get("provider-id"), "taints": join.taints}
        await self._register(vm, join.name, machine, spec)

    async def _register(self, vm: Record, name: str, machine: Machine, spec: Json) -> None:
        node = node_manifest(_FIRST_NUMBER + vm["_serial"], machine) | {"spec": spec}
        node["metadata"]["name"] = node["status"]["addresses"][1]["address"] = name
        node["metadata"]["labels"]["kubernetes.io/hostname"] = name
        with contextlib.suppress(errors.Conflict):
            await self._client.create(NODES, node)

    async def _authenticate(self, token: str) -> None:
        async with self._http.post(
            f"https://{self._endpoint}/apis/authentication.k8s.io/v1/selfsubjectreviews",
            json={"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"},
            headers={"Authorization": f"Bearer {token if token.isprintable() else ''}"},
        ) as reply:
            user = (await reply.json())["status"]["userInfo"] if reply.ok else {}
        if _JOINING_GROUP not in user.get("groups", ()):
            raise _CannotJoin("the API server does not accept its token")

    def _volume_groups(self, vm: Record, join: guest.Join) -> dict[str, int]:
        disks = self._state.where("volume", virtualmachineid=vm["id"], type="DATADISK")
        groups = {}
        for name, least in join.volume_groups:
            disk = next((each for each in disks if each["size"] >= least), None)
            if disk is None:
                raise _CannotJoin(f"no empty disk for volume group {name}")
            disks.remove(disk)
            groups[name] = disk["size"]
        return groups
