"""Chooses the node that a set of volumes moves to, for the operator and for `disks move` alike."""

from collections.abc import Sequence
from dataclasses import replace

from elbowroom.api.diskpool import POOL_PARAMETER
from elbowroom.api.volumemove import NO_OTHER_NODE, NO_SPACE, POD_DOES_NOT_FIT
from elbowroom.cluster import movable, wording
from elbowroom.cluster.movable import BoundVolume, CannotMove, CannotMoveYet, VolumeSet
from elbowroom.kube import managers, tasks
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.storage.controllers.candidates import CandidateNodes
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import node_scoring, volume_requests
from elbowroom.storage.model.volume_requests import VolumeRequest

_RULES = "other volumes, selectors, tolerations, requests, host ports, affinity or topology spread"


class MoveTargets:
    def __init__(self, tracker: CapacityTracker, scoring: node_scoring.Scoring) -> None:
        self.candidates = CandidateNodes(tracker, scoring)
        self._tracker = tracker
        self._listers = tracker.listers
        self._capacity = tracker.capacity
        self._scoring = scoring

    def request(self, volume: BoundVolume, name: str) -> VolumeRequest:
        """Return the space that the volume's copy, called `name`, needs."""
        source = volume.disk_volume
        storage_class = self._listers.our_class(volume.pv.spec.storage_class_name)
        # A DiskVolume that was rebuilt from its node's report has no pool.
        pool = source.spec.pool or (storage_class and storage_class.parameters.get(POOL_PARAMETER))
        if not pool or pool not in self._capacity.pools:
            message = f"claim {volume.claim.key} is from DiskPool {pool}, which does not exist"
            raise CannotMove(message, "PoolNotFound")
        restricting = storage_class if storage_class and storage_class.allowed_topologies else None
        return VolumeRequest(name, pool, source.status.size, restricting)

    async def choose(
        self,
        moving: VolumeSet,
        requests: Sequence[VolumeRequest],
        named: str,
        among: Sequence[str] = (),
    ) -> str:
        """Return a node that has the space now, and can run the pods. Or raise CannotMove."""
        pods = [pod for pod in moving.pods if not pod.terminating]
        requests = [*requests, *self._ephemeral_requests(pods)]
        # A wait would hide a mistake in a node that the user has named.
        refusal = CannotMove if named else CannotMoveYet
        nodes = [named] if named else list(among) or [x.name for x in self._capacity.nodes()]
        if named == moving.node:
            raise CannotMove(f"the volumes are on node {named} already", "SameNode")
        if named:
            movable.check_node(self._listers.lookups, named)
        nodes = [name for name in nodes if name != moving.node and self._takes_moves(name)]
        if not nodes:
            which = "node of candidateNodes" if among and not named else "other node"
            message = f"no {which} is Ready, has a DiskPool, and has moves enabled: add one"
            raise refusal(message, NO_OTHER_NODE)
        if pods:
            allowed = self.candidates.allowed_for_move(pods, moving.node, nodes)
        else:
            allowed = self.candidates.allowed_for_unused(moving.node, nodes)
        fitting = node_scoring.best_first(self._capacity, allowed, requests, self._scoring)
        if allowed and not fitting:
            raise refusal(node_scoring.why_no_space(self._capacity, allowed, requests), NO_SPACE)
        can_run = self.candidates.can_all_run(pods)
        async for name in tasks.paced(fitting):
            if can_run(name) and self._capacity.fits(name, requests):
                return name
        if not allowed and (node := self._listers.nodes.get(named)) and node.spec.unschedulable:
            message = f"node {named} is cordoned: uncordon it, or name another"
            raise refusal(message, POD_DOES_NOT_FIT)
        where = f"node {named}" if named else "every other node with space for the volumes"
        raise refusal(_does_not_fit(pods, where), POD_DOES_NOT_FIT)

    def why_not_on(self, node: str, source: str, pods: Sequence[Pod]) -> CannotMove | None:
        """Return why the pods could not start on the target now."""
        pods = [pod for pod in pods if not pod.terminating]
        if not self._takes_moves(node):
            return CannotMoveYet(f"node {node} is not Ready, or takes no moves", "NodeNotReady")
        allowed = not pods or self.candidates.allowed_for_move(pods, source, [node])
        if allowed and self.candidates.can_all_run(pods)(node):
            return None
        return CannotMoveYet(_does_not_fit(pods, f"node {node}"), POD_DOES_NOT_FIT)

    async def check_templates(self, pods: Sequence[Pod]) -> None:
        """Raise CannotMove if a pod's replacement would name the source node too.

        The scheduler's binding leaves no manager on spec.nodeName, and a template does.
        """
        client = self._tracker.client
        for pod in (each for each in pods if each.spec.node_name and not each.terminating):
            if await managers.managers_of(client, PODS, pod, "spec", "nodeName"):
                message = f"the template of pod {pod.key} sets nodeName: remove that first"
                raise CannotMove(message, "PodNamesNode")

    def _takes_moves(self, name: str) -> bool:
        try:
            movable.check_node(self._listers.lookups, name)
        except CannotMove:
            return False
        return True

    def _ephemeral_requests(self, pods: Sequence[Pod]) -> list[VolumeRequest]:
        """Return the space for the new ephemeral volumes of the pods' replacements."""
        requests = []
        for claim in (x for pod in pods for x in self._listers.claims_of(pod)):
            storage_class = self._listers.our_class(claim.class_name)
            if storage_class and movable.is_ephemeral(claim):
                try:
                    request = volume_requests.request_of(claim, storage_class)
                except BadInput as error:
                    raise CannotMove(f"claim {claim.key}: {error}", movable.EPHEMERAL) from None
                requests.append(replace(request, volume=f"{request.volume}-new"))
        return requests


def _does_not_fit(pods: Sequence[Pod], where: str) -> str:
    if not pods:
        return f"no pod could follow: {where} is cordoned, or has a taint that the source lacks"
    names = wording.listed([pod.key for pod in pods])
    return f"pod {names} cannot run on {where}: check cordons, and the pod's {_RULES}"
