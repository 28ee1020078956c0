"""Keeps the autoscaler from buying nodes for a pod whose volume is on a node that exists.

It pictures a group's next node as a copy of a real one, with only the hostname label changed. A
volume that names its node by a driver's label seems to be on the copy too. The autoscaler backs a
group off after a refused increase, but only skips one that is at its maximum, so we lower that.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.kube.objects.node import ALL_NODES, HOSTNAME_LABEL
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import ALL_CLAIMS, ALL_PERSISTENT_VOLUMES, PersistentVolume
from elbowroom.kube.resource import Query
from elbowroom.model.fit import expansion
from elbowroom.model.fit.expansion import Expansion
from elbowroom.model.placement import names_a_node
from elbowroom.model.snapshot import Snapshot

QUERIES: tuple[Query[Any], ...] = expansion.QUERIES

_Label = tuple[str, str]


def waits_with_claims(pod: Pod) -> bool:
    """Even before the scheduler gives it up, which the autoscaler may learn sooner than we do."""
    return _waits(pod) and bool(pod.claim_keys)


def useful_nodes(snapshot: Snapshot, groups: Iterable[NodeGroup]) -> dict[str, int]:
    """For each group whose copy may mislead, how many new nodes the waiting pods have use for."""
    misled = list(_misled(snapshot, groups))
    # The autoscaler serves the pods of every scheduler.
    pods = [x for x in snapshot[ALL_PODS] if _waits(x) and x.unschedulable] if misled else []
    pods = [pod for pod in pods if not pod.status.nominated_node_name]
    useful = {}
    for group in misled:
        future = Expansion(snapshot, [group])
        future.place_all(expansion.in_packing_order(map(future.floor.ask, pods)))
        useful[group.name] = future.added[group.name]
    return useful


def _waits(pod: Pod) -> bool:
    gone = pod.terminating or pod.status.finished
    return not (pod.spec.node_name or pod.spec.scheduling_gates or gone)


def _misled(snapshot: Snapshot, groups: Iterable[NodeGroup]) -> Iterator[NodeGroup]:
    keys = {key for pod in snapshot[ALL_PODS] if waits_with_claims(pod) for key in pod.claim_keys}
    names = {claim.spec.volume_name for claim in snapshot[ALL_CLAIMS] if claim.key in keys}
    volumes = (each for each in snapshot[ALL_PERSISTENT_VOLUMES] if each.name in names)
    if not (wanted := {label for volume in volumes for label in _copied_labels(volume)}):
        return
    found = {x.name: wanted.intersection(x.metadata.labels.items()) for x in snapshot[ALL_NODES]}
    # The autoscaler keeps its copy after the node has gone, and then nothing tells whose it was.
    orphaned = wanted.difference(*found.values())
    for group in groups:
        if orphaned or any(found.get(x.name) for x in group.status.members if not x.external):
            yield group


def _copied_labels(volume: PersistentVolume) -> Iterator[_Label]:
    affinity = volume.spec.node_affinity
    for term in affinity.required.node_selector_terms if affinity and affinity.required else ():
        for each in term.match_expressions:
            if each.operator == "In" and names_a_node(each.key) and each.key != HOSTNAME_LABEL:
                yield from ((each.key, value) for value in each.values)
