"""Leader election on a Lease.

A leader stops writing two thirds of the duration after it *sent* its last good renewal. A standby
takes over a full duration after it *saw* that renewal. Each reads only its own clock.
"""

import asyncio
import contextlib
from collections.abc import Mapping

import structlog

from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.cluster import LEASES, Lease, LeaseSpec
from elbowroom.kube.term import Handover, Term, elapsed

_RELEASE_SECONDS = 2

log = structlog.get_logger()


class Election:
    def __init__(
        self,
        client: Client,
        *,
        namespace: str,
        name: str,
        identity: str,
        clean_mark: str,
        duration: int = 15,
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        """`clean_mark` is the annotation that a leader sets if it leaves no write in flight."""
        self._client = client
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._duration = duration
        self._annotations = dict(annotations or {})
        self._clean_mark = clean_mark
        self._renew_deadline = duration * 2 / 3
        self._renew_every = duration * 2 / 15
        self._lease: Lease | None = None
        self._seen = LeaseSpec()
        self._seen_at = 0.0

    @property
    def other_holder(self) -> Lease | None:
        """The Lease as last read, if another process holds it."""
        lease = self._lease
        return lease if lease and lease.spec.holder_identity and not self._is_ours(lease) else None

    async def acquire(self) -> Term:
        while True:
            try:
                async with asyncio.timeout(self._renew_deadline):
                    if term := await self._try_acquire():
                        return term
            except errors.Conflict:
                pass
            except (errors.Failure, TimeoutError) as error:
                log.warning("cannot take the Lease", error=str(error) or "no answer in time")
            await asyncio.sleep(self._renew_every / 2)

    async def keep_renewing(self, term: Term) -> None:
        """Renew the Lease until that fails, then close the term and return."""
        try:
            while True:
                sent = term.deadline - self._renew_deadline
                await asyncio.sleep(sent + self._renew_every - elapsed())
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(term.deadline - elapsed()):
                        if await self._extend_term(term):
                            continue
                return
        finally:
            await term.close()

    async def release(self, term: Term) -> None:
        """Give up the Lease, so a standby takes over at once. Stop the term's work first."""
        await term.close()
        mark = {self._clean_mark: Handover.CLEAN.value if term.settled else None}
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                while (lease := await self._read()) and self._is_ours(lease):
                    # Our last renewal may land between the read and the write.
                    with contextlib.suppress(errors.Conflict):
                        await self._write(lease, {"holderIdentity": None}, mark)
                        return
        except (errors.Failure, TimeoutError) as error:
            log.warning("cannot release the Lease", error=str(error) or "no answer in time")

    async def _try_acquire(self) -> Term | None:
        lease = await self._read()
        # A Lease that was deleted under its holder must expire like any other.
        expiry = self._seen_at + (self._seen.lease_duration_seconds or self._duration)
        if self._seen.holder_identity not in ("", self._identity) and elapsed() < expiry:
            return None
        if lease is None:
            handover = Handover.UNCLEAN if self._seen.holder_identity else Handover.UNKNOWN
        elif not lease.spec.holder_identity and self._clean_mark in lease.metadata.annotations:
            handover = Handover.CLEAN
        else:
            handover = Handover.UNCLEAN
        began = elapsed()
        await self._take_lease(lease)
        return Term(handover, began + self._renew_deadline)

    async def _extend_term(self, term: Term) -> bool:
        """Renew once, and return whether we still lead. Attempts overlap: one may only be slow."""
        outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

        async def attempt() -> None:
            began = elapsed()
            try:
                held = began < term.deadline and await self._renew()
            except errors.Failure as error:
                log.warning("cannot renew the Lease", error=str(error))
                return
            if not outcome.done():
                if held := held and elapsed() < term.deadline:
                    term.deadline = began + self._renew_deadline
                outcome.set_result(held)

        async def retry_forever() -> None:
            async with asyncio.TaskGroup() as attempts:
                while True:
                    latest = attempts.create_task(attempt())
                    await asyncio.sleep(self._renew_every)
                    if not latest.done():
                        log.warning("cannot renew the Lease", error="no answer in time")

        async with tasks.background(retry_forever()):
            await outcome
        return outcome.result()

    async def _renew(self) -> bool:
        spec = {"renewTime": meta.micro_timestamp(meta.utc_now())}
        if self._lease and self._is_ours(self._lease):
            try:
                await self._write(self._lease, spec, {})
                return True
            except (errors.Conflict, errors.NotFound):
                pass
        lease = await self._read()
        if lease is None:
            await self._take_lease(None)
        elif self._is_ours(lease):
            await self._write(lease, spec, {})
        else:
            return False
        return True

    async def _take_lease(self, lease: Lease | None) -> None:
        now = meta.micro_timestamp(meta.utc_now())
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._duration,
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": lease.spec.lease_transitions + 1 if lease else 0,
        }
        if lease:
            await self._write(lease, spec, {**self._annotations, self._clean_mark: None})
            return
        names = {"name": self._name, "namespace": self._namespace, "annotations": self._annotations}
        self._observe(await self._client.create(LEASES, {"metadata": names, "spec": spec}))

    async def _read(self) -> Lease | None:
        self._observe(await self._client.find(LEASES, self._name, self._namespace))
        return self._lease

    async def _write(self, lease: Lease, spec: Json, annotations: Json) -> None:
        patch = {"metadata": {"annotations": annotations}, "spec": spec}
        self._observe(await self._client.patch(LEASES, lease, patch, if_unchanged=True))

    def _observe(self, lease: Lease | None) -> None:
        self._lease = lease
        if lease and lease.spec != self._seen:
            self._seen, self._seen_at = lease.spec, elapsed()

    def _is_ours(self, lease: Lease) -> bool:
        return lease.spec.holder_identity == self._identity
