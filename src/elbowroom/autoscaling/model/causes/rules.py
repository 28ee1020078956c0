"""Explains a pod that taints, the nodes' state, their equipment or other pods keep away."""

import shlex
from collections.abc import Sequence

import msgspec

from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.autoscaling.model.causes.nearest import Nearest, Stage, is_for_move
from elbowroom.cluster import wording
from elbowroom.cluster.changes import Change, template_change
from elbowroom.kube.objects.node import CONTROL_PLANE_LABEL, NODES
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.taints import Toleration
from elbowroom.scheduling import fit_error
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.node_info import NodeInfo

_MOST_NAMED = 3
# Each may name a detail of its failure, and `example`: the node that lacks the least.
_FIXES = {
    Code.NodeNameMismatch: "Remove the pod's nodeName, or move its volume to that node.",
    Code.NodeSelectorMismatch: "Change the pod's nodeSelector to allow node {example}.",
    Code.NodeAffinityMismatch: "Change the pod's node affinity to allow node {example}.",
    Code.NodeLost: "Run the pod where it does not depend on node {example}, or add a node like it.",
    Code.NotReady: "Repair node {example}: `elbowroom why node/{example}` says what it reports.",
    Code.UntoleratedTaint: "Clear the cause of the taint: see `elbowroom why node/{example}`.",
    Code.NoHugePages: "Reserve {resource} on a node, or remove the pod's request for it.",
    Code.NoSuchResource: "Add a node with {resource} and its device plugin, or do not request it.",
    Code.NoTopologyLabel: "Give the nodes the label {key}, or correct the pod's topologyKey.",
    Code.TopologyNotAllowed: "Add a node within the allowedTopologies of class {class}.",
    Code.NoDiskInPool: "Give a node a disk in pool {pool}: see `elbowroom doctor`.",
    Code.ClaimUsedByPod: "Stop the pod that uses claim {claim}, or give each pod its own claim.",
    Code.ClaimUsedOnNode: "Stop the pod that uses claim {claim}, or give each pod its own claim.",
    Code.HostPortInUse: "Add a node, or give the pod another hostPort than {port}.",
    Code.PodCIDRFull: "Give nodes larger podCIDRs, with a smaller nodeMaskSize, and rejoin them.",
    Code.NoAddress: "Give the CNI more addresses: {advice}.",
    Code.BlockLimit: "Node {example} can take no more addresses: {advice}.",
    Code.NoAddressPool: "Give the pod a pool on node {example}: {advice}.",
    Code.PodAntiAffinity: "Add a node with a new value of {key}, or make the rule preferred.",
    Code.PodAffinity: "Start the pods that the pod's affinity selects, or make room beside them.",
    Code.TopologySpread: "Add a node in the {key} with the fewest such pods, or raise maxSkew.",
    Code.NoPodCIDR: "Give node {example} a podCIDR: see `elbowroom why node/{example}`.",
}


def explain(pod: Pod, near: Nearest, pinned: str) -> Explanation:
    """`pinned` is the clause that ties the pod to its only node, if it has one."""
    node, failure = _easiest(near)
    reason = f"{pinned}, which {failure.reason}" if pinned else _reason(near)
    wall, code = failure.wall, failure.code
    if code is Code.Unschedulable:
        return Explanation(wall, code.name, reason, *uncordon(node.name))
    if is_for_move(failure):
        reason = f"{pinned or f'only node {node.name} is left'}, and a VolumeMove keeps pods off it"
        fix = "Wait for the move to end: kubectl get volumemoves"
        return Explanation("volumes", "VolumeMoving", reason, fix)
    if near.stage is Stage.TAINT:
        return _tolerate(pod, node, near, reason)
    if code is Code.NodeLost and pinned and pod.spec.volumes:
        fix = "Run a replica on another node: the pod cannot leave its local volume."
        return Explanation("disk", code.name, reason, fix)
    fix = _FIXES.get(code, "Change the pod's placement rules, or add a node that meets them.")
    return Explanation(wall, code.name, reason, fix.format(example=node.name, **failure.details))


def uncordon(node: str) -> tuple[str, tuple[Change, ...]]:
    change = Change("patch", NODES.kind, node, {"spec": {"unschedulable": False}})
    return f"kubectl uncordon {shlex.quote(node)}", (change,)


def _easiest(near: Nearest) -> tuple[NodeInfo, FilterFailure]:
    """Choose the node to advise on, and its failure. Uncordoning a dead node would not help."""

    def effort(node: NodeInfo) -> tuple[bool, bool]:
        codes = {each.code for each in near.nodes[node]}
        return _is_control_plane(near.nodes[node]), codes != {Code.Unschedulable}

    node = min(near.nodes, key=effort)
    return node, _worst(near.nodes[node])


def _worst(failures: Sequence[FilterFailure]) -> FilterFailure:
    return min(failures, key=lambda each: (not is_for_move(each), each.code is Code.Unschedulable))


def _is_control_plane(failures: Sequence[FilterFailure]) -> bool:
    return any(each.details.get("key") == CONTROL_PLANE_LABEL for each in failures)


def _reason(near: Nearest) -> str:
    firsts = list(map(_worst, near.nodes.values()))
    real = sum(not node.added_by for node in near.cluster)
    names = wording.listed(sorted(node.name for node in near.nodes), _MOST_NAMED)
    if len(near.nodes) == 1:
        only = "the only node" if real <= 1 else "the only node left for the pod"
        return f"{only}, {names}, {firsts[0].reason}"
    if real <= len(near.nodes):
        return fit_error.by_reason(firsts)
    if len({each.reason for each in firsts}) == 1:
        plural = fit_error.plural(firsts[0].reason)
        return f"the {len(firsts):,} nodes left for the pod ({names}) {plural}"
    return f"of the nodes left for the pod ({names}), {fit_error.by_reason(firsts)}"


def _tolerate(pod: Pod, node: NodeInfo, near: Nearest, reason: str) -> Explanation:
    code, failures = Code.UntoleratedTaint.name, near.nodes[node]
    if _is_control_plane(failures):
        fix = "Add a worker node: the taint keeps workloads off the control plane."
        return Explanation("placement", code, reason, fix)
    added = [
        Toleration(str(x["key"]), "Equal", str(x["value"]), str(x["effect"]))
        for x in (each.details for each in failures)
    ]
    tolerations = msgspec.to_builtins([*pod.spec.tolerations, *added])
    shown = ", ".join(msgspec.json.encode(each).decode() for each in added)
    fix = f"If the pod belongs on node {node.name}, add to its tolerations: {shown}"
    change = template_change(pod, {"tolerations": tolerations})
    return Explanation("placement", code, reason, fix, (change,))
