"""Starts the storage controllers, for one term of leadership."""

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
from elbowroom.storage.controllers.claim_links import ClaimLinker
from elbowroom.storage.controllers.copy_sources import SourceReleaser
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.controllers.missing_nodes import MissingNodeReporter
from elbowroom.storage.controllers.move_reconciler import MoveReconciler
from elbowroom.storage.controllers.provisioner import Provisioner
from elbowroom.storage.controllers.resizer import Resizer
from elbowroom.storage.controllers.snapshots import Snapshotter
from elbowroom.storage.controllers.status_reconciler import StatusReconciler
from elbowroom.storage.controllers.stranded_pods import StrandedPodEvictor
from elbowroom.storage.controllers.volume_attributes import VolumeAttributesReconciler
from elbowroom.storage.controllers.volume_reconciler import VolumeReconciler
from elbowroom.storage.scheduler.extender import Extender
from elbowroom.storage.settings import DiskSettings


class StoragePart:
    def __init__(self, caches: Caches, namespace: str, settings: DiskSettings) -> None:
        self.listers = Listers(caches, namespace)
        index_pods(self.listers.pods)
        # Set only while this operator leads.
        self.extender: Extender | None = None
        self._settings = settings

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        settings, caches = self._settings, self.listers.must_be_fresh
        await tasks.for_each(caches, lambda cache: cache.refresh(), at_once=len(caches))
        tracker = CapacityTracker(client, events, self.listers)
        extender = Extender(tracker, settings.scoring)
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(tracker.subscribed())
            stack.enter_context(extender.subscribed())
            stack.enter_context(metrics.published(tracker.capacity, self.listers.storages))
            stack.enter_context(metrics.published_moves(self.listers.moves))
            if settings.csi_socket:
                # Imported here, so that an operator without sidecars never loads gRPC.
                from elbowroom.storage.csi import controller

                await stack.enter_async_context(controller.serving(tracker, settings))
            volumes = VolumeReconciler(tracker, settings.provisioner)
            work = [tracker.writes.run(), volumes.run(), StatusReconciler(tracker).run()]
            work += [MoveReconciler(tracker, settings).run(), MissingNodeReporter(tracker).run()]
            work.append(VolumeAttributesReconciler(tracker, settings.resizer).run())
            work += [ClaimLinker(tracker).run(), StrandedPodEvictor(tracker).run()]
            if settings.provisioner:
                work += [
                    Provisioner(tracker, settings).run(),
                    Snapshotter(tracker, settings.agent_seconds).run(),
                    SourceReleaser(tracker).run(),
                ]
            work += [Resizer(tracker).run(), AutoResizer(tracker).run()] if settings.resizer else []
            work += [CapacityPublisher(tracker).run()] if settings.capacity else []
            self.extender = extender
            try:
                await tasks.first(*work)
            finally:
                self.extender = None
