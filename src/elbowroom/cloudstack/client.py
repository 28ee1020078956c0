"""CloudStack's API: signing, paging, jobs and retries."""

import asyncio
import contextlib
import copy
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import msgspec
import prometheus_client

from elbowroom.cloudstack import errors, signing
from elbowroom.cloudstack.objects import Entity, Job, Nic, Project, Zone
from elbowroom.cloudstack.transport import Account, Send
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.meta import Json, utc_now

E = TypeVar("E", bound=Entity)
Parameters = Mapping[str, object]

_SIGNATURE_LIFE = timedelta(minutes=10)
_ATTEMPTS = 4
_THROTTLED_ATTEMPTS = 30
# Enough for a job to outlast a restart of the management server.
_UNANSWERED_POLLS = 20
_RETRY_AFTER = re.compile(r"(\d+)\]? ?ms\b")
# Every release has this command, and every role needs it.
_CAPABILITIES = "listCapabilities"
_OUTSIDE_PROJECTS = (Zone, Project, Job, Nic)

_CALLS = prometheus_client.Counter(
    "elbowroom_cloudstack_calls", "Calls to CloudStack, by HTTP status.", ["command", "status"]
)


@dataclass(frozen=True)
class ClientTimings:
    retry: Backoff
    poll: Backoff
    job_seconds: float = 2 * 3600


_DEFAULT_TIMINGS = ClientTimings(retry=Backoff(0.5, 5), poll=Backoff(0.05, 5))


@dataclass(frozen=True)
class Accepted:
    """A write that CloudStack accepted: the object that it made, and any job that still runs."""

    id: str = ""
    job_id: str = ""


class Capabilities(msgspec.Struct):
    version: str = msgspec.field(name="cloudstackversion", default="")
    # By the settings alone: the account's role may still forbid it.
    may_expunge_vms: bool = msgspec.field(name="allowuserexpungerecovervm", default=False)
    may_expunge_volumes: bool = msgspec.field(name="allowuserexpungerecovervolume", default=False)
    has_cks: bool = msgspec.field(name="kubernetesserviceenabled", default=True)

    def is_older_than(self, major: int, minor: int) -> bool:
        """Whether the server is known to be older than this version."""
        found = re.match(r"(\d+)\.(\d+)", self.version)
        return found is not None and (int(found[1]), int(found[2])) < (major, minor)


# Looks for the effect of a write whose reply was lost.
Lookup = Callable[[], Awaitable[Accepted | None]]


class CloudStackClient:
    """Calls the API. `before_write` runs before each attempt at a write, and raises to stop it."""

    def __init__(
        self,
        account: Account,
        send: Send,
        before_write: Callable[[], None] = lambda: None,
        timings: ClientTimings = _DEFAULT_TIMINGS,
    ) -> None:
        self.project_id = ""
        self._account = account
        self._send = send
        self._before_write = before_write
        self._timings = timings
        self._page_size = 500

    def in_project(self, project_id: str) -> "CloudStackClient":
        scoped = copy.copy(self)
        scoped.project_id = project_id
        return scoped

    async def read(self, command: str, **parameters: object) -> Json:
        for attempt in range(1, _ATTEMPTS):
            try:
                return await self._call(command, parameters)
            except errors.NoReply:
                await asyncio.sleep(self._timings.retry.delay(attempt))
        return await self._call(command, parameters)

    async def capabilities(self) -> Capabilities:
        reply = await self.read(_CAPABILITIES)
        try:
            return msgspec.convert(reply.get("capability", {}), Capabilities, strict=False)
        except msgspec.ValidationError as error:
            raise _unreadable(_CAPABILITIES, error) from None

    async def all(self, kind: type[E], **filters: object) -> list[E]:
        if kind not in _OUTSIDE_PROJECTS:
            filters["projectid"] = self.project_id
        while True:
            size = self._page_size
            try:
                return await self._pages(kind, filters, size)
            except errors.BadParameter as error:
                # The largest page is a setting that we may not read.
                if "page size" not in error.text.lower() or size == 1:
                    raise
                self._page_size = size // 2

    async def by_id(self, kind: type[E], id: str, **filters: object) -> E | None:
        if not id:
            # CloudStack would take it for no filter, and list everything.
            return None
        try:
            return next(iter(await self.all(kind, id=id, **filters)), None)
        except errors.BadParameter:
            return None

    async def write(self, command: str, parameters: Parameters, find_effect: Lookup) -> str:
        """Send the call and wait for its job. Return the id of any object that it made."""
        accepted = await self._submit(command, parameters, find_effect)
        if accepted.job_id:
            await self.wait_for_job(command, accepted.job_id)
        return accepted.id

    async def _submit(self, command: str, parameters: Parameters, find_effect: Lookup) -> Accepted:
        lost = 0
        while True:
            try:
                reply = await self._call(command, parameters, self._before_write)
                return Accepted(str(reply.get("id", "")), str(reply.get("jobid", "")))
            except errors.NoReply:
                lost += 1
                await asyncio.sleep(self._timings.retry.delay(lost))
                if found := await find_effect():
                    return found
                if lost == _ATTEMPTS:
                    raise
            except errors.CloudError:
                # The first attempt may have landed after we looked, and be what this one hit.
                if lost and (found := await find_effect()):
                    return found
                raise

    async def wait_for_job(self, command: str, job_id: str) -> None:
        deadline = time.monotonic() + self._timings.job_seconds
        polls = unanswered = 0
        while time.monotonic() < deadline:
            polls += 1
            await asyncio.sleep(self._timings.poll.delay(polls))
            try:
                job = await self.read("queryAsyncJobResult", jobid=job_id)
            except ConditionError as error:
                unanswered += 1
                if unanswered < _UNANSWERED_POLLS:
                    continue
                raise errors.NoReply(f"lost sight of the job of {command}: {error}") from error
            unanswered = 0
            status = str(job.get("jobstatus", 0))
            if status == "1":
                return
            if status != "0":
                result = job.get("jobresult")
                raise _error(command, result if isinstance(result, dict) else {}, errors.INTERNAL)
        raise errors.NoReply(f"job {job_id} of {command} has not ended")

    async def _pages(self, kind: type[E], filters: Parameters, size: int) -> list[E]:
        found: dict[str, E] = {}
        page = 0
        while True:
            page += 1
            reply = await self.read(kind.LIST, **filters, page=page, pagesize=size)
            try:
                items = [msgspec.convert(x, kind, strict=False) for x in reply.get(kind.KEY, [])]
                total = int(reply.get("count", 0))
            except (TypeError, ValueError, msgspec.ValidationError) as error:
                raise _unreadable(kind.LIST, error) from None
            known = len(found)
            # An object that is made between two pages pushes another onto both.
            found |= {item.jobid if isinstance(item, Job) else item.id: item for item in items}
            if len(items) < size or len(found) == known or len(found) == total > size:
                return list(found.values())

    async def _call(
        self, command: str, parameters: Parameters, check: Callable[[], None] = lambda: None
    ) -> Json:
        for attempt in range(1, _THROTTLED_ATTEMPTS):
            try:
                check()
                return await self._exchange(command, parameters)
            except errors.Throttled as error:
                retry_after = _RETRY_AFTER.search(error.text)
                wait = (
                    int(retry_after[1]) / 1000
                    if retry_after
                    else self._timings.retry.delay(attempt)
                )
                # Spread out, or all who waited would be throttled again together.
                await asyncio.sleep(wait + random.random() * self._timings.retry.delay(attempt))
        check()
        return await self._exchange(command, parameters)

    async def _exchange(self, command: str, parameters: Parameters) -> Json:
        form = form_fields(parameters) | {
            "command": command,
            "apiKey": self._account.key,
            "response": "json",
            "signatureVersion": "3",
            "expires": (utc_now() + _SIGNATURE_LIFE).strftime(signing.EXPIRES_FORMAT),
        }
        form["signature"] = signing.signature(form, self._account.secret)
        status, body = await self._send(form)
        _CALLS.labels(command, status).inc()
        try:
            [reply] = msgspec.json.decode(body, type=dict[str, Json]).values()
        except (msgspec.DecodeError, ValueError):
            if status == 429:
                raise errors.Throttled(command, status, "too many requests") from None
            raise errors.NoReply(
                f"{command}: HTTP {status} with a body that is not CloudStack's:"
                " is the address that of the API, ending in /client/api?"
            ) from None
        if status != 200 or "errorcode" in reply:
            if text := reply.get("errortext"):
                reply["errortext"] = self._without_secrets(str(text), form)
            raise await self._classify(command, _error(command, reply, status))
        return reply

    async def _classify(self, command: str, error: errors.CloudError) -> errors.CloudError:
        """Tell bad keys from a command that the server lacks: CloudStack answers 401 to both."""
        if isinstance(error, errors.BadCredentials) and command != _CAPABILITIES:
            with contextlib.suppress(ConditionError):
                version = (await self.capabilities()).version
                return errors.Unsupported(
                    command,
                    error.code,
                    f"the keys are valid, but CloudStack {version} does not offer this command:"
                    " it is too old, the command's plug-in is off, or the role does not allow it",
                )
        return error

    def _without_secrets(self, text: str, form: Mapping[str, str]) -> str:
        """Redact an error's text, which may quote the parameter that it refuses."""
        for name in ("userdata", "signature", "apiKey"):
            if len(value := form.get(name, "")) > 8:
                text = text.replace(value, f"<{name}>")
        return text


def form_fields(parameters: Parameters) -> dict[str, str]:
    """Encode parameters as form fields, leaving out the empty ones."""
    form: dict[str, str] = {}
    for name, value in parameters.items():
        if isinstance(value, bool):
            form[name] = str(value).lower()
        elif isinstance(value, list | tuple):
            if value and isinstance(value[0], Mapping):
                for index, item in enumerate(value):
                    form |= form_fields({f"{name}[{index}].{key}": item[key] for key in item})
            elif value:
                form[name] = ",".join(map(str, value))
        elif value not in (None, ""):
            form[name] = str(value)
    return form


def _unreadable(command: str, error: Exception) -> ConditionError:
    return ConditionError(f"cannot read the reply to {command}: {error}", errors.CloudError.reason)


def _error(command: str, reply: Json, status: int) -> errors.CloudError:
    code = str(reply.get("errorcode", ""))
    text = str(reply.get("errortext") or "it failed, and CloudStack gave no reason")
    return errors.from_code(command, int(code) if code.isdecimal() else status, text)
