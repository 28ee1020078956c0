"""Finds autoscalers, their ConfigMaps, placeholders and CronJobs, in files or in a cluster."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from elbowroom.api.headroom import OWNER_LABEL
from elbowroom.cluster import components
from elbowroom.cluster.components import dig
from elbowroom.cluster.trust import Trust
from elbowroom.importers.cpa_schedules import CRON_JOBS, CronJob
from elbowroom.importers.cpa_settings import CpaSettings
from elbowroom.kube import documents, dumps, manifests, meta
from elbowroom.kube.errors import BadInput, Forbidden
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.cluster import CONFIG_MAPS, ConfigMap
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Query
from elbowroom.scheduling import pods

if TYPE_CHECKING:
    from elbowroom.kube.client import Client

T = TypeVar("T", bound=Object)


class CpaTarget(Object):
    spec: Json = {}

    @property
    def is_overprovisioner(self) -> bool:
        """Whether its pods only pause, and it is not a Headroom's own."""
        if OWNER_LABEL in self.metadata.labels:
            return False
        try:
            return pods.only_pauses(meta.convert(self.spec.get("template", {}), Pod))
        except msgspec.ValidationError as error:
            problem = manifests.field_error(error, "spec.template")
            raise BadInput(f"Deployment {self.key}: {problem}") from None


@dataclass
class CpaObjects:
    config_maps: list[ConfigMap] = field(default_factory=list)
    deployments: list[CpaTarget] = field(default_factory=list)
    cron_jobs: list[CronJob] = field(default_factory=list)
    # What was left out of a cluster's objects, and why.
    notes: list[str] = field(default_factory=list)


def from_files(paths: Sequence[Path]) -> CpaObjects:
    found = CpaObjects()
    for path in paths:
        with documents.naming_file(path):
            for manifest in dumps.read(path, (CONFIG_MAPS, DEPLOYMENTS, CRON_JOBS)).manifests:
                if manifest.kind == CONFIG_MAPS.kind:
                    found.config_maps.append(manifest.decode(ConfigMap))
                elif manifest.kind == DEPLOYMENTS.kind:
                    found.deployments.append(manifest.decode(CpaTarget))
                elif manifest.kind == CRON_JOBS.kind:
                    found.cron_jobs.append(manifest.decode(CronJob))
    return CpaObjects(
        _latest(found.config_maps), _latest(found.deployments), _latest(found.cron_jobs)
    )


def _latest(items: list[T]) -> list[T]:
    return list({each.key: each for each in items}.values())


async def from_cluster(client: "Client", trust: Trust) -> CpaObjects:
    found, namespaces = CpaObjects(), set()
    for each in (await client.list(Query(DEPLOYMENTS.viewed_as(CpaTarget)))).items:
        is_autoscaler = any(_containers(each))
        if trust.covers(each) or not is_autoscaler:
            found.deployments.append(each)
        if trust.covers(each) and each.is_overprovisioner:
            namespaces.add(each.metadata.namespace)
        elif is_autoscaler and not trust.covers(each):
            found.notes.append(_untrusted(each))
    for autoscaler in deployed(found):
        if autoscaler.config_map:
            query = Query(CONFIG_MAPS, autoscaler.namespace, autoscaler.config_map)
            try:
                found.config_maps += (await client.list(query)).items
            except Forbidden:
                raise BadInput(f"{autoscaler.source}: may not list {query}: allow that") from None
    for each in unscaled_placeholders(found, deployed(found)):
        if not trust.covers(each):
            found.deployments.remove(each)
            found.notes.append(_untrusted(each))
    for namespace in sorted(namespaces):
        await _add_cron_jobs(client, namespace, found)
    return found


def _untrusted(deployment: CpaTarget) -> str:
    return (
        f"left out Deployment {deployment.key}: tenants may write to its namespace. If it is yours,"
        " give that namespace with --trusted-namespace"
    )


async def _add_cron_jobs(client: "Client", namespace: str, found: CpaObjects) -> None:
    try:
        if jobs := (await client.list(Query(CRON_JOBS, namespace))).items:
            scripts = (await client.list(Query(CONFIG_MAPS, namespace))).items
            found.config_maps = _latest(found.config_maps + scripts)
            found.cron_jobs += jobs
    except Forbidden:
        found.notes.append(
            f"may not list CronJobs and ConfigMaps in {namespace}, so any schedule is left out"
        )


def unscaled_placeholders(found: CpaObjects, autoscalers: Iterable[CpaSettings]) -> list[CpaTarget]:
    """Return the Deployments of pause pods that none of the autoscalers scales."""
    targets = [(x.namespace, name) for x in autoscalers for _, name in x.targets]
    return [
        each
        for each in found.deployments
        if each.is_overprovisioner and not any(is_named(each, *target) for target in targets)
    ]


def deployed(found: CpaObjects) -> Iterator[CpaSettings]:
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


def is_named(item: Object, namespace: str, name: str) -> bool:
    """Whether the object has this name. A manifest may leave its namespace to `kubectl apply`."""
    return item.name == name and (not namespace or item.metadata.namespace in ("", namespace))
