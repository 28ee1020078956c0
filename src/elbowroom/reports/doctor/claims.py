"""Checks PVCs and PVs that are tied to one node's disk."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from elbowroom.api.diskpool import ALL_DISK_POOLS, DRIVER, PROBE_ANNOTATION, is_ours
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.api.volumemove import ALL_VOLUME_MOVES, DISRUPTION_BUDGET, NO_TARGET
from elbowroom.cluster import wording
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import naming_object
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import error, named, warning
from elbowroom.scheduling import volume_affinity
from elbowroom.storage.model import resizing, volume_binding, volume_requests

_CLAIM = "PersistentVolumeClaim"
# Longer than a node takes to boot.
LONG_WAIT = timedelta(minutes=15)
# A VolumeMove waits for these without limit.
_MOVE_BLOCKERS = (*NO_TARGET, DISRUPTION_BUDGET)
_FREE_SPACE = (storage.ALL_PERSISTENT_VOLUMES, ALL_DISK_POOLS, ALL_DISK_VOLUMES, ALL_NODE_STORAGES)


def _local_volumes(ctx: CheckContext) -> Iterator[tuple[storage.PersistentVolume, set[str], str]]:
    """Yield each local PV, the existing nodes that can use it, and the node that it names."""
    by_label: dict[volume_affinity.Label, set[str]] = defaultdict(set)
    for name, node in ctx.nodes.items():
        for label in node.metadata.labels.items():
            by_label[label].add(name)
    for volume in ctx.snapshot[storage.ALL_PERSISTENT_VOLUMES]:
        terms = volume_affinity.local_labels(volume)
        if terms and all(terms):
            labels = [label for term in terms for label in term]
            # A node that has rejoined has no topology label until its CSI driver registers.
            nodes = {node for label in labels for node in by_label.get(label, [label[1]])}
            key, value = labels[0]
            shown = value if volume_affinity.names_a_node(key) else f"{key}={value}"
            yield volume, {node for node in nodes if node in ctx.nodes}, shown


def waited_long(ctx: CheckContext, pod: Pod) -> bool:
    return pod.unschedulable and ctx.has_lasted(pod.metadata.creation_timestamp, LONG_WAIT)


def _still_stuck(ctx: CheckContext, pod: Pod) -> bool:
    """The scheduler's condition stays on a pod that would fit now, until it tries again."""
    return waited_long(ctx, pod) and pod.key in ctx.stuck_pods


@check("for stranded claims", ALL_NODES, storage.ALL_CLAIMS, storage.ALL_PERSISTENT_VOLUMES)
def stranded(ctx: CheckContext) -> Results:
    if not ctx.snapshot.is_complete(ALL_NODES):
        return
    for volume, nodes, node in _local_volumes(ctx):
        if nodes:
            continue
        ref = volume.spec.claim_ref
        if ref and volume.status.phase not in ("Released", "Failed", "Available"):
            ours = is_ours(volume)
            discard = f"run `elbowroom disks retire {node}`" if ours else "delete the claim and pod"
            yield error(
                "claim-stranded",
                f"{_CLAIM}/{ref.key}",
                f"its volume {volume.name} is on node {node}, which is gone, so no pod can use it",
                f"bring the node back under that name; or, to start again empty, {discard}",
            )
        else:
            message = f"it is on node {node}, which is gone, so it can be neither used nor wiped"
            fix = "if the node is gone for good, delete the volume and remove its finalizers"
            yield warning("volume-stranded", named("PersistentVolume", volume), message, fix)
    for claim in ctx.snapshot[storage.ALL_CLAIMS]:
        node = claim.selected_node
        if node and not claim.spec.volume_name and node not in ctx.nodes:
            message = f"its selected node {node} is gone, which rules out every other node"
            fix = "remove its annotation volume.kubernetes.io/selected-node; it holds no data yet"
            yield error("claim-stranded", named(_CLAIM, claim), message, fix)


@check("pods with local volumes", ALL_NODES, ALL_PODS, storage.ALL_PERSISTENT_VOLUMES)
def tied_pods(ctx: CheckContext) -> Results:
    places = {
        volume.spec.claim_ref.key: nodes
        for volume, nodes, _ in _local_volumes(ctx)
        if nodes and volume.spec.claim_ref and volume.status.phase != "Released"
    }
    for pod in ctx.pods:
        tied = [] if pod.spec.node_name else [places[x] for x in pod.claim_keys if x in places]
        if not tied:
            continue
        nodes = wording.listed(sorted(set().union(*tied)))
        if not set.intersection(*tied):
            message = f"its volumes are on different nodes ({nodes}), so it can run on none"
            fix = "move its volumes to one node (Elbowroom's with `elbowroom disks move --to`)"
            fix += " or delete all but one node's claims, and use WaitForFirstConsumer classes"
            yield error("claims-on-different-nodes", named("Pod", pod), message, fix)
        elif _still_stuck(ctx, pod):
            cause = ctx.stuck_pods[pod.key]
            yield warning(
                "pod-tied-to-node",
                named("Pod", pod),
                f"its local volume is on {nodes}, so no new node can help: {cause.reason}",
                cause.fix,
            )


@check("claims that wait", storage.ALL_CLAIMS, storage.ALL_STORAGE_CLASSES, ALL_PODS)
def unbound_claims(ctx: CheckContext) -> Results:
    classes = {each.name: each for each in ctx.snapshot[storage.ALL_STORAGE_CLASSES]}
    users = {key: pod for pod in ctx.pods for key in pod.claim_keys}
    for claim in ctx.snapshot[storage.ALL_CLAIMS]:
        storage_class, pod = classes.get(claim.class_name), users.get(claim.key)
        if claim.spec.volume_name or claim.terminating or storage_class is None:
            continue
        if storage_class.provisioner != DRIVER:
            if storage_class.waits_for_pod and pod and _bypasses_scheduler(ctx, pod, claim):
                yield error(
                    "claim-bypasses-scheduler",
                    named(_CLAIM, claim),
                    f"pod {pod.name} was created with nodeName, so no scheduler will ever pick a"
                    " node for this claim",
                    "give the pod a nodeSelector on kubernetes.io/hostname in place of nodeName",
                )
            continue
        is_probe = PROBE_ANNOTATION in claim.metadata.annotations
        if is_probe or volume_requests.awaits_populator(claim):
            continue
        try:
            volume_requests.parameters_of(storage_class.parameters)
        except BadInput:
            continue  # The StorageClass gets the finding `class-invalid`.
        try:
            volume_requests.request_of(claim, storage_class)
        except BadInput as problem:
            fix = "delete the claim, which holds no data yet, and recreate it corrected"
            yield error("claim-refused", named(_CLAIM, claim), str(problem), fix)
            continue
        if pod and _still_stuck(ctx, pod):
            with naming_object(claim):
                size = wording.size(claim.requested)
            cause = ctx.stuck_pods[pod.key]
            message = f"its {size} are provisioned once pod {pod.name} has a node: {cause.reason}"
            yield warning("claim-waits", named(_CLAIM, claim), message, cause.fix)


def _bypasses_scheduler(ctx: CheckContext, pod: Pod, claim: storage.PersistentVolumeClaim) -> bool:
    # Pods and PVCs are listed at different moments, so a new pod may show its node before its PVC.
    settled = not ctx.snapshot.live or ctx.has_lasted(pod.metadata.creation_timestamp)
    return bool(pod.spec.node_name) and not claim.selected_node and settled


@check("volume moves", ALL_VOLUME_MOVES)
def blocked_moves(ctx: CheckContext) -> Results:
    for move in ctx.snapshot[ALL_VOLUME_MOVES]:
        blocked = not move.finished and move.reason in _MOVE_BLOCKERS
        if blocked and ctx.has_lasted(move.metadata.creation_timestamp, LONG_WAIT):
            yield warning(
                "claim-waits",
                f"{_CLAIM}/{move.claim_keys[0]}",
                f"its VolumeMove {move.name} is blocked: {move.message}",
                f"remove the cause, or cancel the move: kubectl delete volumemove {move.name}",
            )


@check("claims that grow", storage.ALL_CLAIMS, *_FREE_SPACE)
def infeasible_resizes(ctx: CheckContext) -> Results:
    claims = ctx.snapshot[storage.ALL_CLAIMS]
    if not (claims := [x for x in claims if resizing.state_of(x).endswith("Infeasible")]):
        return
    capacity = volume_binding.cluster_capacity_of(ctx.snapshot)
    places = {volume.name: (volume, node) for volume, _, node in _local_volumes(ctx)}
    records = {each.name: each for each in ctx.snapshot[ALL_DISK_VOLUMES]}
    for claim in claims:
        volume, node = places.get(claim.spec.volume_name, (None, None))
        with naming_object(claim):
            size, wanted = wording.size(claim.capacity), claim.requested
        message = f"its volume cannot grow from {size} to {wording.size(wanted)}"
        message += f" on node {node}" if node else ""
        record = records.get(volume.spec.csi.volume_handle) if volume and volume.spec.csi else None
        if record and (limits := capacity.expansion_limits(record, wanted)):
            message += f", where it can reach {wording.size(limits[1])}"
        where = f"node {node}" if node else "the volume's node"
        fix = resizing.with_undo_advice(f"free or add disk space on {where}", claim)
        yield warning("claim-cannot-grow", named(_CLAIM, claim), message, fix)
