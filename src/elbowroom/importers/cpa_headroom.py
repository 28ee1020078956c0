"""Converts a Deployment of placeholders, and the rule that sizes it, to a Headroom."""

from elbowroom.api.headroom import HEADROOMS, Headroom, HeadroomSpec, MinSize, Placeholder, Size
from elbowroom.cluster.components import dig
from elbowroom.headroom.model import validation
from elbowroom.importers.result import ImportResult, checked_name
from elbowroom.kube import meta, quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, ObjectMeta
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.selectors import LabelSelector


def or_none(selector: LabelSelector) -> LabelSelector | None:
    return selector if selector.requirements else None


def headroom_spec(placeholder: Placeholder, size: MinSize, nodes: LabelSelector) -> HeadroomSpec:
    return HeadroomSpec(placeholder, Size(size.linear, size.ladder, size.replicas), or_none(nodes))


def add_headroom(result: ImportResult, name: str, spec: HeadroomSpec, notes: list[str]) -> None:
    if problem := validation.headroom_problem(spec):
        raise BadInput(problem)
    result.add(HEADROOMS, Headroom(ObjectMeta(checked_name(name)), spec=spec))
    notes.append("a Headroom shrinks after 5 minutes: settlingTime: '0' does so at once")


def from_template(
    template: Json, size: MinSize, counted: LabelSelector, notes: list[str]
) -> HeadroomSpec:
    pod, given = meta.convert(template, Pod).spec, template["spec"]
    placed = LabelSelector(dict(pod.node_selector or {}))
    affinity = pod.required_nodes
    terms = affinity.node_selector_terms if affinity else []
    if len(terms) == 1 and not terms[0].match_fields:
        placed.match_expressions = terms[0].match_expressions
    elif terms:
        notes.append("the node affinity is left out: a Headroom has one nodeSelector")
    if size.replicas is None and {*map(str, placed.requirements)} != {
        *map(str, counted.requirements)
    }:
        notes.append(
            "a Headroom counts the nodes that its placeholders may use, so its nodeSelector joins"
            " --nodelabels and the pods' own: check the count with `elbowroom status --from`"
        )
    extra = [each for each in counted.requirements if each not in placed.requirements]
    nodes = LabelSelector(placed.match_labels, placed.match_expressions + extra)
    if given.get("topologySpreadConstraints") or dig(given, "affinity", "podAntiAffinity"):
        notes.append("spreading and pod anti-affinity are left out: see spreadBy")
    secrets = [str(dig(each, "name")) for each in given.get("imagePullSecrets") or ()]
    if secrets:
        notes.append("the imagePullSecrets must be in the operator's namespace")
    placeholder = Placeholder(_requests(given["containers"]), pod.containers[0].image, secrets)
    spec = headroom_spec(placeholder, size, nodes)
    spec.tolerations = list(pod.tolerations)
    return spec


def _requests(containers: list[Json]) -> dict[str, Quantity]:
    amounts: dict[str, list[str]] = {}
    for container in containers:
        limits = meta.convert(dig(container, "resources", "limits") or {}, dict[str, Quantity])
        requests = meta.convert(dig(container, "resources", "requests") or {}, dict[str, Quantity])
        # A limit alone is also the request.
        for name, amount in (limits | requests).items():
            amounts.setdefault(name, []).append(str(amount))
    return {name: each[0] if len(each) == 1 else _sum(each) for name, each in amounts.items()}


def _sum(amounts: list[str]) -> str:
    millis = sum(map(quantity.milli, amounts))
    return f"{millis}m" if millis % 1000 else str(millis // 1000)
