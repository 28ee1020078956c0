"""Starts the agent's reconcilers and its CSI Node service."""

import asyncio
import itertools
from dataclasses import dataclass
from pathlib import Path

import structlog

from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.kube import errors, tasks
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.identity import cluster_id
from elbowroom.kube.resource import Query
from elbowroom.rpc import services
from elbowroom.storage.agent import suspended
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.logical_volume_reconciler import LogicalVolumeReconciler
from elbowroom.storage.agent.lvm import Lvm
from elbowroom.storage.agent.node_service import NodeService
from elbowroom.storage.agent.registration import keep_registered
from elbowroom.storage.agent.reporter import NodeStorageReporter
from elbowroom.storage.agent.transfer.reconciler import TransferReconciler
from elbowroom.storage.agent.volume_group_reconciler import VolumeGroupReconciler
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.csi.identity import IDENTITY

_RETRY = Backoff(0.5, 10)

log = structlog.get_logger()


@dataclass(frozen=True)
class AgentSettings:
    node: str
    kubelet_dir: Path
    csi_socket: Path | None = None
    register: bool = True
    rescan_seconds: float = 30
    # Without an address, the agent moves no volume. Port 0 is any free port.
    move_address: str = ""
    move_port: int = 0
    move_concurrency: int = 2

    @property
    def socket(self) -> Path:
        return self.csi_socket or self.kubelet_dir / "plugins" / DRIVER / "csi.sock"


async def run(client: Client, host: Host, settings: AgentSettings, lvm: Lvm | None = None) -> None:
    """Run until cancelled. Mounted volumes need no agent, so stopping disturbs no pod."""
    node, socket = settings.node, settings.socket
    volumes = LogicalVolumeManager(host, await _cluster_id(client), lvm)
    caches = Caches(client)
    disk_volumes = caches.of(Query(DISK_VOLUMES, fields=f"spec.node={node}"))
    address = settings.move_address, settings.move_port
    transfers = TransferReconciler(
        client, disk_volumes, volumes, host, address, settings.move_concurrency
    )
    lv_reconciler = LogicalVolumeReconciler(
        client, disk_volumes, volumes, host, transfers.is_running
    )
    vg_reconciler = VolumeGroupReconciler(client, caches, node, host, volumes)
    reporter = NodeStorageReporter(
        client,
        caches,
        node,
        disk_volumes,
        host,
        volumes,
        vg_reconciler,
        settings.rescan_seconds,
        moves_enabled=bool(settings.move_address),
    )

    def on_rescan() -> None:
        lv_reconciler.enqueue_all()
        transfers.rescan()

    reporter.on_rescan = on_rescan

    async def reconcile() -> None:
        await caches.until_loaded()
        await tasks.first(lv_reconciler.run(), reporter.run(), vg_reconciler.run(), transfers.run())

    async with (
        tasks.background(suspended.resume_at_start(volumes, settings.rescan_seconds)),
        services.serving(socket, IDENTITY, NodeService(node, host, volumes).service),
    ):
        log.info("serving", node=node, socket=str(socket))
        registering = [keep_registered(settings.kubelet_dir, socket)] if settings.register else []
        await tasks.first(caches.run(), reconcile(), *registering)


async def _cluster_id(client: Client) -> str:
    failures = itertools.count(1)
    while True:
        try:
            return await cluster_id(client)
        except errors.OutcomeUnknown as error:
            log.warning("cannot read the cluster's identity", error=str(error))
            await asyncio.sleep(_RETRY.delay(next(failures)))
