"""Connects the NodeUsageIndex to the caches and the controllers, for one term of leadership."""

from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.scaler import ALL_SCALERS
from elbowroom.cluster.trust import Trust
from elbowroom.headroom import metrics
from elbowroom.headroom.controllers import ownership
from elbowroom.headroom.controllers.placeholders import Placeholders
from elbowroom.headroom.controllers.probes import Probes
from elbowroom.headroom.controllers.reconciler import HeadroomReconciler
from elbowroom.headroom.controllers.scalers import ProportionalScalerReconciler
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import utc_now
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import ALL_STORAGE_CLASSES, CLAIMS
from elbowroom.kube.objects.workloads import ALL_PRIORITY_CLASSES, DEPLOYMENTS
from elbowroom.kube.resource import Query
from elbowroom.kube.term import Term


class HeadroomPart:
    def __init__(self, caches: Caches, namespace: str) -> None:
        self._namespace = namespace
        self._headrooms = caches.of(ALL_HEADROOMS)
        self._scalers = caches.of(ALL_SCALERS)
        self._nodes = caches.of(ALL_NODES)
        self._pods = caches.of(ALL_PODS)
        # Index while the cache is empty: later this would block for a pass over all pods.
        self._pods.index(ownership.owners)
        self._classes = caches.of(ALL_PRIORITY_CLASSES)
        self._deployments = caches.of(Query(DEPLOYMENTS, namespace))
        self._claims = caches.of(Query(CLAIMS, namespace))
        self._storage_classes = caches.of(ALL_STORAGE_CLASSES)

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        """Run the controllers. An earlier leader's late write is reverted, so there is no fence."""
        scalers = ProportionalScalerReconciler(client, events, self._scalers, self._nodes)
        # Our placeholders are in no other namespace.
        usage = NodeUsageIndex(Trust(frozenset([self._namespace])))

        def on_node(old: Node | None, new: Node | None) -> None:
            if node := new or old:
                usage.set_node(node.name, new)

        def on_pod(old: Pod | None, new: Pod | None) -> None:
            usage.change_pod(old, new, utc_now().timestamp())

        async with self._nodes.subscribed_async(on_node), self._pods.subscribed_async(on_pod):
            reconciler = HeadroomReconciler(
                client,
                events,
                self._headrooms,
                self._storage_classes,
                usage,
                Placeholders(client, self._classes, self._deployments),
                Probes(client, self._pods, self._claims),
                self._namespace,
            )
            with (
                self._headrooms.subscribed(reconciler.on_headroom),
                self._pods.subscribed(reconciler.on_pod, replay=False),
                self._classes.subscribed(reconciler.on_owned),
                self._deployments.subscribed(reconciler.on_owned),
                self._claims.subscribed(reconciler.on_claim),
                self._storage_classes.subscribed(reconciler.enqueue_all),
                self._scalers.subscribed(scalers.on_scaler),
                self._nodes.subscribed(scalers.on_node),
                metrics.published(self._headrooms, self._scalers),
            ):
                await tasks.first(reconciler.run(), scalers.run())
