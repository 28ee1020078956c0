"""Finds the pod templates that a custom resource nests, such as a RayCluster's worker groups."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from elbowroom.cluster.components import dig
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.pod import Pod

# Objects of such kinds only describe pods that other objects may ask for.
_PATTERNS = ("Class", "Policy", "Runtime", "Template")
# The label that names the object on pods that it does not own directly, by the object's kind.
OWNER_LABELS = {
    "JobSet": "jobset.sigs.k8s.io/jobset-name",
    "LeaderWorkerSet": "leaderworkerset.sigs.k8s.io/name",
}
_MAX_DEPTH = 8


class PodGroup(NamedTuple):
    """The pods that one template of a custom resource makes."""

    name: str
    # Where the template is, and the template.
    path: str
    template: Json
    replicas: int
    # The most pods that the object's own autoscaling may ask for, if it has any.
    most: int = 0


def take(manifest: Manifest, spec: object) -> list[PodGroup]:
    """Return the groups, and remove their fields from `spec`, which keeps what is not planned."""
    if manifest.kind.endswith(_PATTERNS):
        return []
    groups, seen = [], Counter[str]()
    for each in _groups(spec, "spec", "", _MAX_DEPTH):
        if each.replicas < 0:
            raise manifest.error(
                f"{each.path}: it asks for {each.replicas} pods, which is negative"
            )
        seen[each.name] += 1
        suffix = f"-{seen[each.name]}" if seen[each.name] > 1 else ""
        groups.append(each._replace(name=each.name + suffix))
    return groups


def group_of(pod: Pod, groups: Sequence[PodGroup]) -> PodGroup:
    """Return the group that a label of the pod names, or else the largest."""
    values = {each.lower() for each in pod.metadata.labels.values()}
    return max(groups, key=lambda each: (each.name.lower() in values, each.replicas))


def _groups(value: object, path: str, key: str, depth: int) -> Iterator[PodGroup]:
    if isinstance(value, list) and depth:
        for index, item in enumerate(value):
            yield from _groups(item, f"{path}[{index}]", f"{key}-{index}", depth - 1)
    # An embedded object has a namespace and a controller of its own.
    elif isinstance(value, dict) and depth and "apiVersion" not in value:
        if _has_pods(dig(value, "leaderWorkerTemplate", "workerTemplate")):
            yield from _leaders_and_workers(value, path)
        elif _has_pods(dig(value, "headGroupSpec", "template")):
            yield from _ray_cluster(value, path)
        elif key and (group := _replicated(value, path, key)):
            yield group
        else:
            for name, item in value.items():
                yield from _groups(item, f"{path}.{name}", name, depth - 1)


def _replicated(fields: Json, path: str, key: str) -> PodGroup | None:
    """Read a Kubeflow replica spec, a Volcano task, a JobSet's replicated Job, or their like."""
    parent, name = path.rpartition(".")[0], str(fields.get("name") or key)
    is_job = key.startswith("replicatedJobs-")
    if not (is_job or parent.endswith("ReplicaSpecs") or isinstance(fields.get("replicas"), int)):
        return None
    count = _number(fields, "replicas", 1)
    if is_job and _has_pods(template := dig(fields, "template", "spec", "template")):
        job = fields["template"]["spec"]
        parallelism = _number(job, "parallelism", 1)
        count *= min(parallelism, _number(job, "completions", parallelism))
        _remove(fields, "replicas")
        _remove(job, "template", "parallelism")
        return PodGroup(name, f"{path}.template.spec.template", template, count)
    for where in ("template", "podTemplate"):
        if _has_pods(template := dig(fields, where)):
            _remove(fields, where, "replicas")
            return PodGroup(name, f"{path}.{where}", template, count)
    return None


def _leaders_and_workers(spec: Json, path: str) -> Iterator[PodGroup]:
    """Each replica of a LeaderWorkerSet has `size` pods, of which one is the leader."""
    templates, path = spec["leaderWorkerTemplate"], f"{path}.leaderWorkerTemplate"
    replicas, size = _number(spec, "replicas", 1), _number(templates, "size", 1)
    leader = "leaderTemplate" if _has_pods(templates.get("leaderTemplate")) else "workerTemplate"
    yield PodGroup("leader", f"{path}.{leader}", templates[leader], replicas)
    if size > 1:
        count = replicas * (size - 1)
        yield PodGroup("worker", f"{path}.workerTemplate", templates["workerTemplate"], count)
    _remove(spec, "replicas")
    _remove(templates, leader, "workerTemplate", "size")


def _ray_cluster(spec: Json, path: str) -> Iterator[PodGroup]:
    """KubeRay keeps a group's replicas within its bounds, and gives each `numOfHosts` pods."""
    yield PodGroup("head", f"{path}.headGroupSpec.template", spec["headGroupSpec"]["template"], 1)
    _remove(spec["headGroupSpec"], "template", "replicas")
    workers = spec.get("workerGroupSpecs")
    for index, each in enumerate(workers if isinstance(workers, list) else ()):
        if not _has_pods(template := dig(each, "template")):
            continue
        replicas = max(_number(each, "replicas", 0), _number(each, "minReplicas", 0))
        most = _number(each, "maxReplicas", replicas)
        hosts = 0 if each.get("suspend") is True else _number(each, "numOfHosts", 1)
        yield PodGroup(
            str(each.get("groupName") or f"workers-{index}"),
            f"{path}.workerGroupSpecs[{index}].template",
            template,
            min(replicas, most) * hosts,
            most * hosts if spec.get("enableInTreeAutoscaling") is True else 0,
        )
        _remove(each, "template", "replicas", "minReplicas", "maxReplicas")


def _has_pods(template: object) -> bool:
    return bool(dig(template, "spec", "containers"))


def _number(fields: Json, name: str, default: int) -> int:
    value = fields.get(name)
    return value if isinstance(value, int) else default


def _remove(fields: Json, *names: str) -> None:
    """Leave a number that was written as text, so that the object is named as unknown."""
    for name in names:
        if not isinstance(fields.get(name), str):
            fields.pop(name, None)
