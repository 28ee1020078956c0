"""Constructs the provider that a NodeGroup's spec selects."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cloudstack import transport
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput, ConditionError, NotLeader
from elbowroom.kube.identity import cluster_id
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.kube.term import Term
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model.state import FreePodCidrs
from elbowroom.nodegroups.node_steps import NodeSteps
from elbowroom.nodegroups.providers.base import NodeGroupProvider
from elbowroom.nodegroups.providers.cks import CksProvider
from elbowroom.nodegroups.providers.cloudstack.provider import CloudStackProvider
from elbowroom.nodegroups.providers.clusterapi.management import ManagementClients
from elbowroom.nodegroups.providers.clusterapi.provider import ClusterApiProvider

_SECRET_KEYS = ("api-url", "api-key", "secret-key")


@dataclass
class ProviderRegistry:
    """Holds what the providers share during one term of leadership."""

    client: Client
    namespace: str
    term: Term
    groups: Iterable[NodeGroup]
    cluster: CachedClusterState
    free_pod_cidrs: FreePodCidrs
    _clouds: dict[transport.Account, CloudStackClient] = field(default_factory=dict)
    _connections: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)

    def __post_init__(self) -> None:
        self._management = ManagementClients(self.client, self.namespace, self._require_leadership)
        self._connections.push_async_callback(self._management.aclose)

    async def create(self, group: NodeGroup, nodes: NodeSteps) -> NodeGroupProvider[Any]:
        if group.spec.cluster_api:
            return ClusterApiProvider(self._management, self.cluster, nodes, self.groups)
        if group.spec.cks:
            return CksProvider(self._connect, self.cluster, nodes)
        owner = f"{await cluster_id(self.client)}/{group.name}"
        return CloudStackProvider(
            self._connect, self.cluster, nodes, self.client, self.groups, self.free_pod_cidrs, owner
        )

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def _connect(self, secret_name: str) -> CloudStackClient:
        """Return the account's shared client. Read the Secret, so new keys need no restart."""
        where = f"Secret {self.namespace}/{secret_name}"
        secret = await self.client.find(SECRETS, secret_name, self.namespace)
        if secret is None:
            message = f"there is no {where}: create it with {', '.join(_SECRET_KEYS)}"
            raise ConditionError(message, "NoCredentials")
        if missing := [key for key in _SECRET_KEYS if not secret.text(key)]:
            raise ConditionError(f"{where} has no {', '.join(missing)}", "NoCredentials")
        try:
            account = transport.Account(*map(secret.text, (*_SECRET_KEYS, "ca.crt")))
            if account not in self._clouds:
                send = await self._connections.enter_async_context(transport.connected(account))
                self._clouds[account] = CloudStackClient(account, send, self._require_leadership)
        except BadInput as error:
            raise ConditionError(f"{where}: {error}", "NoCredentials") from None
        return self._clouds[account]

    def _require_leadership(self) -> None:
        if not self.term.active:
            raise NotLeader("this process no longer leads")
