"""Converts cluster-proportional-autoscaler to a ProportionalScaler or to a Headroom."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from elbowroom.api.headroom import Placeholder
from elbowroom.api.proportional import ProportionalSize
from elbowroom.api.scaler import SCALERS, ProportionalScaler, ProportionalScalerSpec, Target
from elbowroom.cluster import components
from elbowroom.cluster.components import dig
from elbowroom.cluster.trust import Trust
from elbowroom.headroom.model import validation
from elbowroom.importers import cpa_headroom, cpa_settings, label_text
from elbowroom.importers.cpa_settings import CpaSettings
from elbowroom.importers.result import ImportResult, checked_name
from elbowroom.kube import documents, manifests, meta
from elbowroom.kube.errors import BadInput, Forbidden
from elbowroom.kube.meta import Json, Object, ObjectMeta
from elbowroom.kube.objects.cluster import CONFIG_MAPS, ConfigMap
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query
from elbowroom.scheduling import pods

if TYPE_CHECKING:
    from elbowroom.kube.client import Client


class CpaTarget(Object):
    spec: Json = {}


@dataclass
class CpaObjects:
    config_maps: list[ConfigMap] = field(default_factory=list)
    deployments: list[CpaTarget] = field(default_factory=list)
    # The autoscalers that were left out, because a tenant may have written them.
    untrusted: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CpaImportOptions:
    """What a ConfigMap alone does not say."""

    target: str = ""
    requests: dict[str, Quantity] = field(default_factory=dict)


def from_files(paths: Sequence[Path]) -> CpaObjects:
    found = CpaObjects()
    for path in paths:
        with documents.naming_file(path):
            for manifest in manifests.read(path):
                if manifest.kind == CONFIG_MAPS.kind:
                    found.config_maps.append(manifest.decode(ConfigMap))
                elif manifest.kind == DEPLOYMENTS.kind:
                    found.deployments.append(manifest.decode(CpaTarget))
    return found


async def from_cluster(client: "Client", trust: Trust) -> CpaObjects:
    found = CpaObjects()
    for deployment in (await client.list(Query(DEPLOYMENTS.viewed_as(CpaTarget)))).items:
        if trust.covers(deployment) or not any(_containers(deployment)):
            found.deployments.append(deployment)
        else:
            found.untrusted.append(f"Deployment {deployment.key}")
    for each in _deployed(found):
        if each.config_map:
            query = Query(CONFIG_MAPS, each.namespace, each.config_map)
            try:
                found.config_maps += (await client.list(query)).items
            except Forbidden:
                raise BadInput(f"{each.source}: may not list {query}: allow that") from None
    return found


def convert(found: CpaObjects, options: CpaImportOptions) -> ImportResult:
    autoscalers = list(_deployed(found))
    named = [_config_map(found, each) for each in autoscalers]
    autoscalers += [
        CpaSettings(f"ConfigMap {each.key}", each.metadata.namespace, each.name)
        for each in found.config_maps
        if each.data.keys() & cpa_settings.RULES.keys() and each not in named
    ]
    skipped = [
        f"left out {each}: tenants may write to its namespace. If it is yours, give that"
        " namespace with --trusted-namespace"
        for each in found.untrusted
    ]
    if not autoscalers:
        none = "found no cluster-proportional-autoscaler, and no ConfigMap with linear or ladder"
        raise BadInput(skipped[0] if skipped else none)
    if len(autoscalers) > 1 and (options.target or options.requests):
        raise BadInput("--target and --requests are for one autoscaler, and there are several")
    result = ImportResult(notes=skipped)
    for each in autoscalers:
        one = ImportResult()
        try:
            _convert(found, each, options, one)
        except (BadInput, msgspec.ValidationError) as error:
            raise BadInput(f"{each.source}: {error}") from None
        result.manifests += one.manifests
        result.notes += [f"{each.source}: {note}" for note in one.notes]
    names = [(x["kind"], x["metadata"]) for x in result.manifests]
    made = Counter((kind, x.get("namespace"), x["name"]) for kind, x in names)
    for (kind, _, name), count in made.items():
        if count > 1:
            result.notes.append(f"more than one {kind} is named {name}: rename all but one")
    return result


def _deployed(found: CpaObjects) -> Iterator[CpaSettings]:
    for deployment in found.deployments:
        source = f"Deployment {deployment.key}"
        for container in _containers(deployment):
            variables = _variables(deployment, container.name)
            yield CpaSettings.of(source, deployment.metadata.namespace, container, variables)


def _variables(deployment: CpaTarget, name: str) -> dict[str, str]:
    """Return a container's env values, which `ComponentContainer` omits as they may be secret."""
    containers = dig(deployment.spec, "template", "spec", "containers")
    named = (each for each in containers if each.get("name", "") == name)
    given = (x for each in named for x in each.get("env") or ())
    return {x.get("name", ""): x["value"] for x in given if isinstance(x.get("value"), str)}


def _containers(deployment: CpaTarget) -> list[components.ComponentContainer]:
    """Return the containers that run the autoscaler."""
    try:
        spec = meta.convert({"spec": deployment.spec}, components.ComponentWorkload).spec
    except msgspec.ValidationError as error:
        raise BadInput(f"Deployment {deployment.key}: {manifests.field_error(error)}") from None
    containers = spec.template.spec.containers
    return [each for each in containers if each.program == components.PROPORTIONAL_AUTOSCALER]


def _is_named(item: Object, namespace: str, name: str) -> bool:
    """Whether the object has this name. A manifest may leave its namespace to `kubectl apply`."""
    return item.name == name and (not namespace or item.metadata.namespace in ("", namespace))


def _config_map(found: CpaObjects, autoscaler: CpaSettings) -> ConfigMap | None:
    key = autoscaler.namespace, autoscaler.config_map
    return next((each for each in reversed(found.config_maps) if _is_named(each, *key)), None)


def _convert(
    found: CpaObjects, autoscaler: CpaSettings, options: CpaImportOptions, result: ImportResult
) -> None:
    size = _size(found, autoscaler, result.notes)
    counted = label_text.parse(autoscaler.node_labels)
    targets = dataclasses.replace(autoscaler, target=options.target or autoscaler.target).targets
    if options.requests:
        spec = cpa_headroom.headroom_spec(Placeholder(options.requests), size, counted)
        cpa_headroom.add_headroom(result, targets[0][1] if targets else autoscaler.config_map, spec)
    elif not targets:
        raise BadInput(
            "its target is unknown: add the autoscaler's Deployment, or give"
            " --target deployment/NAME, or for a Headroom --requests cpu=1,memory=1Gi"
        )
    for kind, name in () if options.requests else targets:
        given = [x for x in found.deployments if _is_named(x, autoscaler.namespace, name)]
        template = dig(given[-1].spec, "template") if given and kind == "Deployment" else None
        if template and pods.only_pauses(meta.convert(template, Pod)):
            spec = cpa_headroom.from_template(template, size, counted, result.notes)
            cpa_headroom.add_headroom(result, name, spec)
            result.notes.append(f"once the Headroom's placeholders run, delete Deployment {name}")
            continue
        if not template:
            result.notes.append(
                f"{kind} {name} was not seen: if its pods are placeholders, add it to the input,"
                " or give --requests, to get a Headroom"
            )
        scaler = ProportionalScalerSpec(Target(kind, name), size, cpa_headroom.or_none(counted))
        if problem := validation.scaler_problem(scaler):
            raise BadInput(problem)
        metadata = ObjectMeta(checked_name(name), autoscaler.namespace)
        result.add(SCALERS, ProportionalScaler(metadata, spec=scaler))
    result.notes.append("stop the autoscaler before you apply this, or both will set replicas")


def _size(found: CpaObjects, autoscaler: CpaSettings, notes: list[str]) -> ProportionalSize:
    if config_map := _config_map(found, autoscaler):
        return cpa_settings.size_of_data(config_map.data, notes)
    if not autoscaler.default_params:
        name = autoscaler.config_map and f" {autoscaler.config_map}"
        raise BadInput(f"its ConfigMap{name} was not found: add it to the input")
    notes.append(
        f"ConfigMap {autoscaler.config_map} was not seen, so this follows --default-params,"
        " which that ConfigMap overrides"
    )
    return cpa_settings.size_of_default_params(autoscaler.default_params, notes)
