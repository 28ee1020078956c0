"""Wires the ledger to the controllers, for one term of leadership."""

import contextlib

from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.term import Term
from elbowroom.storage import metrics
from elbowroom.storage.controllers.auto_resizer import AutoResizer
from elbowroom.storage.controllers.candidates import index_pods
from elbowroom.storage.controllers.capacity_publisher import CapacityPublisher
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.copy_sources import SourceReleaser
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.controllers.provisioner import Provisioner
from elbowroom.storage.controllers.resizer import Resizer
from elbowroom.storage.controllers.snapshots import Snapshotter
from elbowroom.storage.controllers.status_reconciler import StatusReconciler
from elbowroom.storage.controllers.volume_reconciler import VolumeReconciler
from elbowroom.storage.scheduler.extender import Extender
from elbowroom.storage.settings import DiskSettings


class StoragePart:
    def __init__(self, caches: Caches, namespace: str, settings: DiskSettings) -> None:
        self.inventory = Listers(caches, namespace)
        index_pods(self.inventory.pods)
        # Set only while this operator leads.
        self.extender: Extender | None = None
        self._settings = settings

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        settings, decisive = self._settings, self.inventory.decisive
        await tasks.for_each(decisive, lambda cache: cache.refresh(), at_once=len(decisive))
        books = CapacityTracker(client, events, self.inventory)
        extender = Extender(books, settings.scoring)
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(books.kept())
            stack.enter_context(extender.subscribed())
            stack.enter_context(metrics.published(books.ledger, self.inventory.storages))
            if settings.csi_socket:
                # Here, so that an operator without sidecars never loads gRPC.
                from elbowroom.storage.csi import controller

                await stack.enter_async_context(controller.serving(books, settings))
            work = [
                books.writes.run(),
                VolumeReconciler(books, settings.provisioner).run(),
                StatusReconciler(books).run(),
            ]
            if settings.provisioner:
                work += [
                    Provisioner(books, settings).run(),
                    Snapshotter(books, settings.agent_seconds).run(),
                    SourceReleaser(books).run(),
                ]
            work += [Resizer(books).run(), AutoResizer(books).run()] if settings.resizer else []
            work += [CapacityPublisher(books).run()] if settings.capacity else []
            self.extender = extender
            try:
                await tasks.first(*work)
            finally:
                self.extender = None
