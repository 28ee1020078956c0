"""Converts cluster-proportional-autoscaler, and placeholders of a fixed number, to our kinds."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from elbowroom.api.headroom import MinSize, Placeholder
from elbowroom.api.proportional import ProportionalSize
from elbowroom.api.scaler import SCALERS, ProportionalScaler, ProportionalScalerSpec, Target
from elbowroom.headroom.model import validation
from elbowroom.importers import cpa_headroom, cpa_objects, cpa_schedules, cpa_settings, label_text
from elbowroom.importers.cpa_objects import CpaObjects, CpaTarget, is_named
from elbowroom.importers.cpa_schedules import CronJob, Switch
from elbowroom.importers.cpa_settings import CpaSettings
from elbowroom.importers.result import ImportResult, checked_name
from elbowroom.kube import meta
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects.cluster import ConfigMap
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.selectors import LabelSelector

_NONE = (
    "found no cluster-proportional-autoscaler, no ConfigMap with linear or ladder, and no"
    " Deployment of pause pods"
)


@dataclass(frozen=True)
class CpaImportOptions:
    """What a ConfigMap alone does not say."""

    target: str = ""
    requests: dict[str, Quantity] = field(default_factory=dict)


def convert(found: CpaObjects, options: CpaImportOptions) -> ImportResult:
    autoscalers = list(cpa_objects.deployed(found)) or [
        CpaSettings(f"ConfigMap {each.key}", each.metadata.namespace, each.name)
        for each in _rules(found)
    ]
    if options.target:
        if not autoscalers:
            raise BadInput(
                "found no autoscaler, and no ConfigMap with linear or ladder, for --target"
            )
        autoscalers = [dataclasses.replace(each, target=options.target) for each in autoscalers]
    fixed = cpa_objects.unscaled_placeholders(found, autoscalers)
    if not (autoscalers or fixed):
        raise BadInput(found.notes[0] if found.notes else _NONE)
    is_alone = len(autoscalers or fixed) == 1
    if not is_alone and (options.target or options.requests):
        raise BadInput("--target and --requests are for one autoscaler, and there are several")
    converter = _Converter(found, is_alone)
    for autoscaler in autoscalers:
        with converter.converting(autoscaler.source):
            converter.add_autoscaler(autoscaler, options.requests)
    problems = []
    converter.takes_flags &= not autoscalers
    for each in fixed:
        try:
            with converter.converting(f"Deployment {each.key}"):
                converter.add_fixed(each, {} if autoscalers else options.requests)
        except BadInput as error:
            problems.append(error)
    result = converter.result
    if not result.manifests:
        raise problems[0]
    result.notes += [f"left out {each}" for each in problems]
    result.notes += [
        f"left out ConfigMap {each.key}: no autoscaler in the input reads it"
        for each in _rules(found)
        if each.key not in converter.used_rules
    ]
    names = [(x["kind"], x["metadata"]) for x in result.manifests]
    made = Counter((kind, x.get("namespace"), x["name"]) for kind, x in names)
    for (kind, _, name), count in made.items():
        if count > 1:
            result.notes.append(f"more than one {kind} is named {name}: rename all but one")
    return result


def _rules(found: CpaObjects) -> list[ConfigMap]:
    return [each for each in found.config_maps if each.data.keys() & cpa_settings.RULES.keys()]


class _Converter:
    def __init__(self, found: CpaObjects, takes_flags: bool) -> None:
        self.result = ImportResult(notes=list(found.notes))
        # The keys of the ConfigMaps that an autoscaler or a CronJob reads.
        self.used_rules: set[str] = set()
        self._found = found
        # Whether --target and --requests would be accepted, so that a message may advise them.
        self.takes_flags = takes_flags
        self._notes: list[str] = []

    @contextlib.contextmanager
    def converting(self, source: str) -> Iterator[None]:
        """Prefix the notes and any error with the source."""
        self._notes = []
        try:
            yield
        except (BadInput, msgspec.ValidationError) as error:
            raise BadInput(f"{source}: {error}") from None
        self.result.notes += [f"{source}: {note}" for note in self._notes]

    def add_fixed(self, deployment: CpaTarget, requests: dict[str, Quantity]) -> None:
        replicas = deployment.spec.get("replicas")
        size = MinSize(replicas=1 if replicas is None else meta.convert(replicas, int))
        scripts = self._scripts_that_name(deployment.metadata.namespace, deployment.name)
        switches = [Switch(job, cpa_schedules.scaled_to(script)) for job, script in scripts]
        self._add_headroom(deployment, requests, size, LabelSelector(), switches)

    def add_autoscaler(self, autoscaler: CpaSettings, requests: dict[str, Quantity]) -> None:
        size, switches = self._size(autoscaler), self._switches(autoscaler)
        counted, targets = label_text.parse(autoscaler.node_labels), autoscaler.targets
        if not (targets or requests):
            flags = "give --target deployment/NAME, or for a Headroom --requests cpu=1,memory=1Gi"
            advice = flags if self.takes_flags else "import one ConfigMap at a time"
            raise BadInput(f"its target is unknown: add the autoscaler's Deployment, or {advice}")
        if requests:
            targets = targets[:1] or [("", autoscaler.config_map)]
        for kind, name in targets:
            given = [x for x in self._found.deployments if is_named(x, autoscaler.namespace, name)]
            target = given[-1] if given and kind == "Deployment" else None
            if target and target.is_overprovisioner:
                self._add_headroom(target, requests, _as_min_size(size), counted, switches)
            elif requests:
                spec = cpa_headroom.headroom_spec(
                    Placeholder(requests), _as_min_size(size), counted
                )
                self._notes += cpa_schedules.carry_over(switches, spec)
                cpa_headroom.add_headroom(self.result, name, spec, self._notes)
            else:
                if not target:
                    self._notes.append(
                        f"{kind} {name} was not seen: if its pods are placeholders, add it to the"
                        f" input{', or give --requests,' * self.takes_flags} to get a Headroom"
                    )
                scaler = ProportionalScalerSpec(
                    Target(kind, name), size, cpa_headroom.or_none(counted)
                )
                self._add_scaler(autoscaler.namespace, scaler, switches)
        self._notes.append("stop the autoscaler before you apply this, or both will set replicas")

    def _add_headroom(
        self,
        deployment: CpaTarget,
        requests: dict[str, Quantity],
        size: MinSize,
        counted: LabelSelector,
        switches: list[Switch],
    ) -> None:
        spec = cpa_headroom.from_template(deployment.spec["template"], size, counted, self._notes)
        spec.placeholder.requests = requests or spec.placeholder.requests
        if not spec.placeholder.requests:
            flag = ", or give --requests cpu=1,memory=1Gi" * self.takes_flags
            raise BadInput(f"the pods of {deployment.name} request nothing: add requests{flag}")
        self._notes += cpa_schedules.carry_over(switches, spec)
        cpa_headroom.add_headroom(self.result, deployment.name, spec, self._notes)
        self._notes.append(
            f"once the Headroom's placeholders run, delete Deployment {deployment.name}"
        )

    def _add_scaler(
        self, namespace: str, spec: ProportionalScalerSpec, switches: list[Switch]
    ) -> None:
        if problem := validation.scaler_problem(spec):
            raise BadInput(problem)
        metadata = ObjectMeta(checked_name(spec.target.name), namespace)
        self.result.add(SCALERS, ProportionalScaler(metadata, spec=spec))
        for each in switches:
            self._notes.append(f"left out CronJob {each.job.name}: only a Headroom has schedules")

    def _size(self, autoscaler: CpaSettings) -> ProportionalSize:
        for each in reversed(self._found.config_maps):
            if is_named(each, autoscaler.namespace, autoscaler.config_map):
                self.used_rules.add(each.key)
                return cpa_settings.size_of_data(each.data, self._notes)
        if not autoscaler.default_params:
            name = autoscaler.config_map and f" {autoscaler.config_map}"
            raise BadInput(f"its ConfigMap{name} was not found: add it to the input")
        self._notes.append(
            f"ConfigMap {autoscaler.config_map} was not seen, so this follows --default-params,"
            " which that ConfigMap overrides"
        )
        return cpa_settings.size_of_default_params(autoscaler.default_params, self._notes)

    def _switches(self, autoscaler: CpaSettings) -> list[Switch]:
        """Find the CronJobs that copy another ConfigMap over the autoscaler's."""
        switches = []
        for job, script in self._scripts_that_name(autoscaler.namespace, autoscaler.config_map):
            copied = [
                each
                for each in _rules(self._found)
                if each.name != autoscaler.config_map
                and is_named(each, autoscaler.namespace, each.name)
                and cpa_schedules.mentions(script, each.name)
            ]
            self.used_rules.update(each.key for each in copied)
            sizes = [_as_min_size(cpa_settings.size_of_data(x.data, self._notes)) for x in copied]
            switches.append(Switch(job, sizes[0] if len(sizes) == 1 else None))
        return switches

    def _scripts_that_name(self, namespace: str, name: str) -> Iterator[tuple[CronJob, str]]:
        here = [each for each in self._found.config_maps if is_named(each, namespace, each.name)]
        for job in self._found.cron_jobs:
            if name and is_named(job, namespace, job.name):
                script = cpa_schedules.script_of(job, here)
                if cpa_schedules.mentions(script, name):
                    yield job, script


def _as_min_size(size: ProportionalSize) -> MinSize:
    return MinSize(size.linear, size.ladder)
