"""Reads a cluster-proportional-autoscaler's flags, and the rule in its ConfigMap."""

import contextlib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from elbowroom.api.proportional import MAX_REPLICAS, Ladder, Linear, ProportionalSize
from elbowroom.cluster import components
from elbowroom.cluster.components import ComponentContainer
from elbowroom.kube import meta
from elbowroom.kube.errors import BadInput
from elbowroom.kube.manifests import field_error
from elbowroom.kube.meta import Json

RULES = {"linear": Linear, "ladder": Ladder}
_KINDS = {x.lower(): x for x in ("Deployment", "ReplicaSet", "ReplicationController")}
_REFERENCE = re.compile(r"\$\(([-.\w]+)\)")
_SHELL_REFERENCE = re.compile(r"\$\{?(\w+)\}?")


def _number(text: str) -> float:
    """Parse a whole number as an int: the autoscaler stores the 2.0 of --default-params as 2."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


_JSON: msgspec.json.Decoder[Json | None] = msgspec.json.Decoder(Json | None, float_hook=_number)


@dataclass(frozen=True)
class CpaSettings:
    # Where it was found, for messages.
    source: str
    namespace: str
    config_map: str
    target: str = ""
    node_labels: str = ""
    default_params: str = ""

    @classmethod
    def of(
        cls,
        source: str,
        namespace: str,
        container: ComponentContainer,
        variables: Mapping[str, str],
    ) -> "CpaSettings":
        """Read the flags. `variables` are the container's env variables with a literal value."""

        def expanded(pattern: re.Pattern[str], text: str) -> str:
            return pattern.sub(lambda found: variables.get(found[1], found[0]), text)

        words = [expanded(_REFERENCE, word) for word in (*container.command, *container.args)]
        # JSON and selectors hold spaces, so only a shell's command line is split.
        if "-c" in words[:-1]:
            with contextlib.suppress(ValueError):
                words = shlex.split(words[words.index("-c") + 1])
                words = [expanded(_SHELL_REFERENCE, word) for word in words]
        # The autoscaler accepts `_` for `-` in a flag's name.
        flags = {name.replace("_", "-"): x for name, x in components.parse_flags(words).items()}
        given = flags.get("namespace", variables.get("MY_POD_NAMESPACE", ""))
        values = (flags.get(x, "") for x in ("configmap", "target", "nodelabels", "default-params"))
        return cls(source, given if given and "$" not in given else namespace, *values)

    @property
    def targets(self) -> list[tuple[str, str]]:
        """The kind and the name of each workload in --target."""
        found = []
        for entry in filter(None, map(str.strip, self.target.lower().split(","))):
            kind, _, name = entry.partition("/")
            if kind not in _KINDS or not name:
                raise BadInput(f"--target: {entry!r} is not {'/NAME, '.join(_KINDS)}/NAME")
            found.append((_KINDS[kind], name))
        return found


def size_of_data(data: dict[str, str], notes: list[str]) -> ProportionalSize:
    return _size({key: _mapping(key, text) for key, text in data.items()}, notes)


def size_of_default_params(text: str, notes: list[str]) -> ProportionalSize:
    return _size(_mapping("--default-params", text), notes)


def _mapping(where: str, text: str) -> Json:
    try:
        return _JSON.decode(text) or {}
    except (msgspec.DecodeError, RecursionError):
        raise BadInput(f"{where}: is not a JSON object") from None


def _size(rules: Json, notes: list[str]) -> ProportionalSize:
    if len(rules) != 1 or not rules.keys() <= RULES.keys():
        raise BadInput("needs exactly one key, linear or ladder")
    [(rule, given)] = rules.items()
    given = {} if given is None else given
    if not isinstance(given, dict):
        raise BadInput(f"{rule}: is not a JSON object")
    # Go's JSON reader ignores the case of keys, and a null.
    known = {name.lower(): name for name in RULES[rule].__struct_encode_fields__}
    notes += [f"{rule}.{x} is left out: it had no effect" for x in given if x.lower() not in known]
    fields = {known[k.lower()]: x for k, x in given.items() if k.lower() in known and x is not None}
    for name, value in fields.items():
        if name == "max":
            fields[name] = _capped(value)
        elif name.endswith("ToReplicas") and isinstance(value, list):
            fields[name] = list(map(_step, value))
            if any(not isinstance(step, list) or len(step) != 2 for step in value):
                notes.append(f"{rule}.{name}: a step that is not a pair is cut or padded with 0")
    try:
        return meta.convert({rule: fields}, ProportionalSize)
    except msgspec.ValidationError as error:
        raise BadInput(field_error(error)) from None


def _step(given: Any) -> Any:
    """Read a ladder step as Go reads an array of two: pad it with zeros, and drop the rest."""
    if not isinstance(given, list | None):
        return given
    threshold, replicas, *_ = (0 if each is None else each for each in [*(given or ()), 0, 0])
    return [_capped(threshold), replicas]


def _capped(number: Any) -> Any:
    """Cap a bound at MAX_REPLICAS, which is never reached either."""
    return min(number, MAX_REPLICAS) if isinstance(number, int) else number
