"""One client for each credentials Secret, however many groups name it."""

import contextlib

from elbowroom.cloudstack import transport
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput, ConditionError, NotLeader
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.kube.term import Term

_KEYS = ("api-url", "api-key", "secret-key")


class CloudClients:
    def __init__(self, client: Client, namespace: str, term: Term) -> None:
        self._client = client
        self._namespace = namespace
        self._term = term
        self._clouds: dict[transport.Account, CloudStackClient] = {}
        self._connections = contextlib.AsyncExitStack()

    async def of(self, secret_name: str) -> CloudStackClient:
        """Reads the Secret each time, so that new keys need no restart."""
        where = f"Secret {self._namespace}/{secret_name}"
        secret = await self._client.find(SECRETS, secret_name, self._namespace)
        if secret is None:
            raise ConditionError(
                f"there is no {where}: create it with {', '.join(_KEYS)}", "NoCredentials"
            )
        if missing := [key for key in _KEYS if not secret.text(key)]:
            raise ConditionError(f"{where} has no {', '.join(missing)}", "NoCredentials")
        try:
            account = transport.Account(*map(secret.text, (*_KEYS, "ca.crt")))
            if account not in self._clouds:
                send = await self._connections.enter_async_context(transport.connected(account))
                self._clouds[account] = CloudStackClient(account, send, self._require_lead)
        except BadInput as error:
            raise ConditionError(f"{where}: {error}", "NoCredentials") from None
        return self._clouds[account]

    async def aclose(self) -> None:
        await self._connections.aclose()

    def _require_lead(self) -> None:
        if not self._term.active:
            raise NotLeader("this process no longer leads")
