"""Checks that any tool's placeholder pods can be preempted, and allow scale-up and scale-down."""

import re
from collections.abc import Iterable, Iterator

from elbowroom.api.headroom import ALL_HEADROOMS, PRIORITY, PROBE_LABEL
from elbowroom.autoscaling.model.annotations import SAFE_TO_EVICT, keeping_pod
from elbowroom.cluster import components, wording
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.workloads import ALL_PRIORITY_CLASSES
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.claims import waited_long
from elbowroom.reports.doctor.finding import error, named, warning
from elbowroom.scheduling import budgets, pods

CUTOFF_FLAG = "expendable-pods-priority-cutoff"

_DEFAULT_CUTOFF = -10
_PLACEHOLDER_NAME = re.compile("over-?provision|placeholder|balloon")


def owner_of(ctx: CheckContext, pod: Pod) -> str:
    """Name the object that the user edits to change the pod."""
    labels, owner = pod.metadata.labels, pod.controller
    if headroom := pods.headroom_of(pod, ctx.snapshot.trust):
        return f"Headroom/{headroom}"
    if owner is None:
        return named("Pod", pod)
    name = owner.name.removesuffix(f"-{labels.get('pod-template-hash')}")
    return f"{owner.kind if name == owner.name else 'Deployment'}/{pod.metadata.namespace}/{name}"


def by_owner(ctx: CheckContext, members: Iterable[Pod]) -> dict[str, list[Pod]]:
    owners: dict[str, list[Pod]] = {}
    for pod in members:
        owners.setdefault(owner_of(ctx, pod), []).append(pod)
    return owners


def _autoscalers(ctx: CheckContext) -> Iterator[tuple[str, dict[str, str]]]:
    found = list(components.deployed(ctx.snapshot, components.CLUSTER_AUTOSCALER))
    yield from ((each.object, each.flags) for each in found)
    for each in () if found else components.running(ctx.snapshot, components.CLUSTER_AUTOSCALER):
        yield f"Pod/{each.pod}", each.flags


@check(
    "the autoscaler's cut-off",
    ALL_PODS,
    ALL_HEADROOMS,
    components.COMPONENT_DEPLOYMENTS,
    components.COMPONENT_PODS,
)
def cutoff(ctx: CheckContext) -> Results:
    priorities = {named("Headroom", each): PRIORITY for each in ctx.snapshot[ALL_HEADROOMS]}
    priorities |= {owner_of(ctx, pod): pod.spec.priority for pod in ctx.placeholders}
    for autoscaler, flags in _autoscalers(ctx):
        text = flags.get(CUTOFF_FLAG, str(_DEFAULT_CUTOFF))
        if not re.fullmatch(r"[-+]?[0-9]{1,10}", text):
            yield f"cannot check the cut-off of {autoscaler}: --{CUTOFF_FLAG} is not a number"
            continue
        limit = int(text)
        if ignored := {owner: value for owner, value in priorities.items() if value < limit}:
            lowest = min(ignored.values())
            yield error(
                "autoscaler-ignores-placeholders",
                autoscaler,
                f"it adds no node for a pod with a priority below {limit}, and the placeholders of"
                f" {wording.listed(sorted(ignored), 3)} have {lowest}: they never cause a scale-up",
                f"set --{CUTOFF_FLAG}={_DEFAULT_CUTOFF}"
                if lowest >= _DEFAULT_CUTOFF
                else f"give the placeholders a priority from -10 to -1, with --{CUTOFF_FLAG}=-10",
            )
            continue
        expendable = [x for x in ctx.pods if x.spec.node_name and x.spec.priority < limit]
        if expendable and any(waited_long(ctx, pod) for pod in ctx.placeholders):
            yield warning(
                "expendable-pods-hide-shortage",
                autoscaler,
                f"it ignores the requests of {wording.counted(len(expendable), 'pod')} with a"
                f" priority below {limit}, so it adds no node for the pending placeholders",
                f"lower --{CUTOFF_FLAG} to {min(x.spec.priority for x in expendable)}",
            )


@check("that placeholders can be preempted", ALL_PODS, ALL_PRIORITY_CLASSES)
def priority(ctx: CheckContext) -> Results:
    for pod in ctx.pods:
        looks_like_one = _PLACEHOLDER_NAME.search(f"{pod.name} {pod.spec.priority_class_name}")
        # A manifest has no priority until the API server has looked up its class.
        admitted = not (ctx.snapshot.is_preview(pod) and pod.spec.priority_class_name)
        if pod.spec.priority >= 0 and looks_like_one and admitted and pods.only_pauses(pod):
            yield warning(
                "placeholder-not-preemptible",
                owner_of(ctx, pod),
                f"its pause pods have priority {pod.spec.priority}, so ordinary pods cannot preempt"
                " them",
                "give them a PriorityClass with a value from -10 to -1",
            )
    in_use = {pod.spec.priority_class_name for pod in ctx.placeholders}
    for each in ctx.snapshot[ALL_PRIORITY_CLASSES]:
        if each.global_default and each.name in in_use:
            yield warning(
                "placeholder-not-preemptible",
                named("PriorityClass", each),
                "it is both the placeholders' class and the default, so ordinary pods have the"
                " same priority and cannot preempt them",
                "remove globalDefault",
            )


@check("that placeholders allow scale-down", ALL_PODS, budgets.BUDGETS)
def scale_down(ctx: CheckContext) -> Results:
    pdbs = budgets.DisruptionBudgets(ctx.snapshot)
    for owner, members in by_owner(ctx, ctx.placeholders).items():
        pod = members[0]
        if PROBE_LABEL in pod.metadata.labels:
            continue
        annotations = pod.metadata.annotations
        causes = [f"the PodDisruptionBudget {each.name}" for each in pdbs.selecting(pod)]
        if key := keeping_pod(pod, ctx.snapshot.time):
            causes.append(f"the annotation {key}")
        if pod.controller is None and annotations.get(SAFE_TO_EVICT) != "true":
            causes.append("the lack of a controller")
        if causes:
            yield warning(
                "placeholder-blocks-scale-down",
                owner,
                f"an autoscaler may never remove the nodes of its placeholders, because of"
                f" {' and '.join(causes)}",
                f'run them in a Deployment, outside any budget, with {SAFE_TO_EVICT}: "true"',
            )


@check("for placeholders that wait", ALL_PODS)
def pending(ctx: CheckContext) -> Results:
    waiting = (pod for pod in ctx.placeholders if waited_long(ctx, pod))
    for owner, members in by_owner(ctx, waiting).items():
        yield warning(
            "placeholders-pending",
            owner,
            f"no node has been found for {wording.counted(len(members), 'placeholder')} in over"
            " 15 minutes, so that headroom is not reserved",
            "add nodes, raise a NodeGroup's max, or lower the headroom; see `elbowroom status`",
        )
