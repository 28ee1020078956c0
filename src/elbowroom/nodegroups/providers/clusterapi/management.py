"""Connects to the cluster that holds the Machines, and names the cause when a call to it fails."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field

from elbowroom.api.leadership import FIELD_MANAGER
from elbowroom.api.nodegroup import ClusterApiSpec
from elbowroom.kube import errors, kubeconfig
from elbowroom.kube.client import Client, connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.objects.secret import SECRETS

_KEY = "value"
# A silent server must not keep the reconciler's workers from the other groups.
_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class _Connection:
    kubeconfig: bytes = field(repr=False)
    client: Client
    closer: contextlib.AsyncExitStack


@dataclass
class ManagementClients:
    """Keeps a client for each kubeconfig Secret, during one term of leadership."""

    client: Client
    namespace: str
    require_leadership: Callable[[], None]
    # By Secret, the newest last. The one before it stays open for the steps that still use it.
    _connections: dict[str, list[_Connection]] = field(default_factory=dict)

    async def client_for(self, spec: ClusterApiSpec) -> Client:
        """Read the Secret each time, so that a new kubeconfig needs no restart."""
        if not (name := spec.kubeconfig_secret):
            return self.client
        where = f"Secret {self.namespace}/{name}"
        try:
            secret = await self.client.find(SECRETS, name, self.namespace)
        except errors.Forbidden as error:
            raise ConditionError(f"cannot read {where}: {error}", "Forbidden") from None
        if not (secret and (data := secret.data.get(_KEY))):
            fault = f"{where} has no key {_KEY}" if secret else f"there is no {where}"
            advice = f"put the management cluster's kubeconfig under the key {_KEY}"
            raise ConditionError(f"{fault}: {advice}", "NoCredentials")
        known = self._connections.setdefault(name, [])
        if not known or known[-1].kubeconfig != data:
            known.append(await self._connect(data, where))
            while len(known) > 2:
                await known.pop(0).closer.aclose()
        return known[-1].client

    async def aclose(self) -> None:
        for known in self._connections.values():
            for connection in known:
                await connection.closer.aclose()

    async def _connect(self, data: bytes, where: str) -> _Connection:
        closer = contextlib.AsyncExitStack()
        try:
            context = kubeconfig.inline_context(data, f"in {where}")
        except errors.NoCredentials as error:
            raise ConditionError(str(error), "NoCredentials") from None
        try:
            opening = connect(Credentials(context=context), FIELD_MANAGER)
            client = await closer.enter_async_context(opening)
        except errors.NoCredentials as error:
            raise ConditionError(f"kubeconfig in {where}: {error}", "NoCredentials") from None
        return _Connection(data, client.gated(self._gate), closer)

    @contextlib.contextmanager
    def _gate(self) -> Iterator[None]:
        self.require_leadership()
        yield


@contextlib.asynccontextmanager
async def calling(spec: ClusterApiSpec) -> AsyncIterator[None]:
    """Limit the time of some calls, and turn their errors into the group's conditions."""
    secret = spec.kubeconfig_secret
    try:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                yield
        except TimeoutError:
            raise errors.OutcomeUnknown(f"no answer in {_TIMEOUT_SECONDS} s") from None
    except errors.Forbidden as error:
        raise _forbidden(spec, error) from None
    except (errors.Unauthorized, errors.OutcomeUnknown) as error:
        if not secret:
            raise
        where = f"the management cluster of Secret {secret}"
        if isinstance(error, errors.Unauthorized):
            raise ConditionError(f"{where}: {error}", "BadCredentials") from None
        message = f"cannot reach {where}: {error}"
        raise ConditionError(message, "ManagementClusterUnreachable") from None


def _forbidden(spec: ClusterApiSpec, error: errors.Forbidden) -> ConditionError:
    """RBAC answers first, so a 403 also hides a wrong namespace, and a kind that is not served."""
    if not (secret := spec.kubeconfig_secret):
        advice = (
            "set nodes.clusterAPI.enabled=true in the chart if the MachineDeployment is in this"
            " cluster, and else spec.clusterAPI.kubeconfigSecret"
        )
    elif 'User "system:anonymous"' in str(error):
        message = f"the kubeconfig in Secret {secret} logs in as system:anonymous"
        return ConditionError(message, "BadCredentials")
    else:
        advice = (
            f"grant that to the user of the kubeconfig in Secret {secret}, if {spec.namespace} is"
            " the right namespace"
        )
    return ConditionError(f"{error}: {advice}", "Forbidden")
