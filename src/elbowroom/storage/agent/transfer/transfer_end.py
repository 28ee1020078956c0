"""What the source and the target of a transfer have in common."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from elbowroom.api.diskvolume import DiskVolume, Transfer, TransferStatus
from elbowroom.api.nodestorage import ThinPoolReport
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.agent.transfer.connection import Connection, Identity
from elbowroom.storage.agent.transfer.device import TransferFailed
from elbowroom.storage.agent.transfer.listener import Listener
from elbowroom.storage.agent.transfer.thin_metadata import ThinMetadata
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.model import tags

log = structlog.get_logger()


@dataclass(frozen=True)
class Shared:
    """What all transfers of one agent use."""

    host: Host
    lvs: LogicalVolumeManager
    metadata: ThinMetadata
    listener: Listener
    first_passes: asyncio.Semaphore
    # Called with a DiskVolume's name when its transfer has news.
    on_change: Callable[[str], None]


class TransferEnd(ABC):
    """Runs from its construction until it is done, fails or is stopped."""

    def __init__(self, shared: Shared, volume: DiskVolume, spec: Transfer) -> None:
        self.uid = volume.uid
        self.spec = spec
        self._shared = shared
        self._name = volume.name
        self._group = volume.spec.volume_group
        self._identity = Identity()
        self._connection: Connection | None = None
        self._failure = ""
        self._stopping = False
        self._wake = asyncio.Event()
        self.task = asyncio.create_task(self._run_to_end())
        self.task.add_done_callback(lambda _: self._changed())

    def update(self, spec: Transfer) -> None:
        if spec.peer_certificate != self.spec.peer_certificate:
            self._abort()
        if spec != self.spec:
            self.spec = spec
            self._wake.set()

    def stop(self) -> None:
        """Ask the task to end. Cancelling it would leave an LVM command running unobserved."""
        self._stopping = True
        self._abort()
        self._wake.set()

    @property
    def is_stopping(self) -> bool:
        return self._stopping

    def status(self) -> TransferStatus:
        status = self._status()
        status.certificate = self._identity.certificate
        if self._failure:
            status.phase, status.message = "Failed", self._failure
        return status

    @abstractmethod
    def _status(self) -> TransferStatus: ...

    @abstractmethod
    async def _run(self) -> None: ...

    async def _run_to_end(self) -> None:
        try:
            await self._run()
        except TransferFailed as error:
            log.warning("the transfer failed", error=str(error))
            self._failure = str(error)
        except Exception as error:
            log.exception("the transfer crashed")
            self._failure = f"the agent's transfer crashed: {error!r}"

    def _changed(self) -> None:
        self._shared.on_change(self._name)

    def _abort(self) -> None:
        if self._connection:
            self._connection.abort()

    async def _sleep(self, seconds: float | None) -> None:
        """Wait for this long, or until something happens."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wake.wait()
        self._wake.clear()

    async def _lv(self, *, fresh: bool = False) -> LogicalVolume:
        lv = await self._shared.lvs.find(self._name, self._group, fresh=fresh)
        if lv is None or tags.REMOVING in lv.tags:
            raise TransferFailed(f"{self._group}/{self._name} is missing, or partly wiped")
        return lv

    async def _thin_pool(self, lv: LogicalVolume) -> ThinPoolReport | None:
        group = (await self._shared.lvs.lvm.report()).groups.get(lv.group)
        return group.thin_pools.get(lv.layout.thin_pool) if group else None
