"""Wires the ledger to the controllers, for one term of leadership."""

import contextlib

from elbowroom.disks import metrics
from elbowroom.disks.autogrowth import AutoGrowth
from elbowroom.disks.books import Books
from elbowroom.disks.candidates import index_pods
from elbowroom.disks.capacity import CapacityPublisher
from elbowroom.disks.extender import Extender
from elbowroom.disks.inventory import Inventory
from elbowroom.disks.keeper import Keeper
from elbowroom.disks.provisioner import Provisioner
from elbowroom.disks.resizer import Resizer
from elbowroom.disks.settings import DiskSettings
from elbowroom.disks.snapshots import Snapshotter
from elbowroom.disks.sources import SourceReleaser
from elbowroom.disks.summaries import Summaries
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.term import Term


class Disks:
    def __init__(self, caches: Caches, namespace: str, settings: DiskSettings) -> None:
        self.inventory = Inventory(caches, namespace)
        index_pods(self.inventory.pods)
        # Set only while this operator leads.
        self.extender: Extender | None = None
        self._settings = settings

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        settings, decisive = self._settings, self.inventory.decisive
        await tasks.for_each(decisive, lambda cache: cache.refresh(), at_once=len(decisive))
        books = Books(client, events, self.inventory)
        extender = Extender(books, settings.scoring)
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(books.kept())
            stack.enter_context(extender.subscribed())
            stack.enter_context(metrics.published(books.ledger, self.inventory.storages))
            if settings.csi_socket:
                # Here, so that an operator without sidecars never loads gRPC.
                from elbowroom.disks.csi import controller

                await stack.enter_async_context(controller.serving(books, settings))
            work = [
                books.writes.run(),
                Keeper(books, settings.provisioner).run(),
                Summaries(books).run(),
            ]
            if settings.provisioner:
                work += [
                    Provisioner(books, settings).run(),
                    Snapshotter(books, settings.agent_seconds).run(),
                    SourceReleaser(books).run(),
                ]
            work += [Resizer(books).run(), AutoGrowth(books).run()] if settings.resizer else []
            work += [CapacityPublisher(books).run()] if settings.capacity else []
            self.extender = extender
            try:
                await tasks.first(*work)
            finally:
                self.extender = None
