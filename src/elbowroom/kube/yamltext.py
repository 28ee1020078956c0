"""Reads and writes YAML, with kubectl's rules for which scalars are numbers, booleans or text."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from elbowroom.kube.errors import BadInput

MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
# YAML takes far more time and memory to read than JSON.
MAX_CHARACTERS = 256 * 2**20
# Aliases may multiply a document by this many values, and no more.
MAX_ALIASED_VALUES = 1_000_000
# A long text counts as many values.
_CHARACTERS_PER_VALUE = 100

_TAG = "tag:yaml.org,2002:"
_TRUE = ("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE")
_FALSE = ("n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE")
_PREFIXED_INTEGER = r"0[xX][0-9a-fA-F][0-9a-fA-F_]*|0[oO][0-7][0-7_]*|0[bB][01][01_]*"
_PLAIN_SCALARS = [
    ("null", r"~|null|Null|NULL|", [*"~nN", ""]),
    ("bool", "|".join(_TRUE + _FALSE), "yYnNoOtTfF"),
    ("int", rf"[-+]?(?:{_PREFIXED_INTEGER}|[0-9][0-9_]*)", "+-0123456789"),
    ("float", r"[-+]?(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9_]*)?)(?:[eE][-+]?[0-9]+)?", "+-.0123456789"),
    ("merge", "<<", "<"),
]
_COMMON_MISTAKES = [
    (r"^ *\t", "is indented with a tab: use spaces"),
    (r"^```", "is a Markdown fence: remove it"),
    (r"^\s*//", "starts with //, which is no comment in JSON or YAML"),
    (r"\xa0", "has a no-break space: use a plain one"),
]


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers: dict[str, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        if not isinstance(node, yaml.MappingNode):
            raise ValueError("a tag says that this is a mapping")
        self.flatten_mapping(node)
        pairs = self.construct_pairs(node, deep)
        return {str(key).lower() if isinstance(key, bool) else str(key): x for key, x in pairs}


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either kubectl or PyYAML's stock resolvers would give another type."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    text = loader.construct_scalar(node).replace("_", "")
    if re.fullmatch(r"[-+]?0[0-7]+", text):
        return int(text, 8)
    return int(text, 10 if text.lstrip("+-").isdigit() else 0)


def _number(loader: _Loader, node: yaml.ScalarNode) -> int | float:
    number = float(loader.construct_scalar(node).replace("_", ""))
    # kubectl sends 1e3 and 24.0 as whole numbers.
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def _binary(loader: _Loader, node: yaml.ScalarNode) -> str:
    return bytes(loader.construct_yaml_binary(node)).decode(errors="replace")


for _name, _pattern, _first in _PLAIN_SCALARS:
    for _dialect in (_Loader, _Dumper):
        _dialect.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), _first)  # type: ignore[no-untyped-call, unused-ignore]
_Loader.add_constructor(_TAG + "bool", lambda _, node: node.value in _TRUE)
_Loader.add_constructor(_TAG + "int", _integer)
_Loader.add_constructor(_TAG + "float", _number)
# JSON has no such types. kubectl reads each as the text, mapping or list that it is written as.
_Loader.add_constructor(_TAG + "binary", _binary)
_Loader.add_constructor(_TAG + "set", yaml.SafeLoader.construct_yaml_map)
_Loader.add_constructor(_TAG + "omap", yaml.SafeLoader.construct_yaml_seq)
_Loader.add_constructor(_TAG + "pairs", yaml.SafeLoader.construct_yaml_seq)
for _name in ("timestamp", "python/unicode", "merge"):
    _Loader.add_constructor(_TAG + _name, lambda loader, node: loader.construct_scalar(node))


def load_all(text: str) -> list[Any]:
    """Return the documents that are not empty. No error quotes the text, which may be secret."""
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"more than {MAX_CHARACTERS >> 20} MiB of YAML: use JSON")
    # Each of several joined files may start with a byte-order mark.
    text = text.replace("\n\ufeff", "\n")
    try:
        _check_limits(text)
        return [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = f"line {mark.line + 1}: " if mark else ""
        hint = _mistake_near(text, mark.line + 1) if mark else ""
        twice = "duplicate anchor" in (error.context or "")
        problem = "an anchor is defined again: rename it" if twice else error.problem
        raise BadInput(f"not valid YAML: {line}{problem}{hint}") from None
    except (yaml.YAMLError, ValueError):
        raise BadInput("not valid YAML: found a control character or a bad value") from None


def _mistake_near(text: str, line: int) -> str:
    """Name a common mistake on this line or the two before, since the parser often stops late."""
    lines = text.split("\n", line)[:line]
    for number in range(len(lines), max(0, len(lines) - 3), -1):
        for pattern, cause in _COMMON_MISTAKES:
            if re.search(pattern, lines[number - 1]):
                return f"; line {number} {cause}"
    return ""


def _check_limits(text: str) -> None:
    """Check depth and alias expansion on the parser's events, before anything recurses."""
    sizes: dict[str, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    values = aliased = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            values += size
            if event.anchor:
                sizes[event.anchor] = size
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            values += 1
            if len(open_collections) > MAX_DEPTH:
                raise BadInput(TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            if anchor:
                sizes[anchor] = values - values_before
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise BadInput("a YAML alias refers to itself")
            size = sizes.get(event.anchor or "", 0)
            values += size
            aliased += size
            if aliased > MAX_ALIASED_VALUES:
                raise BadInput(f"YAML aliases expand to more than {MAX_ALIASED_VALUES:,} values")


def dump_all(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
