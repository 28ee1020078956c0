"""Reads and writes YAML, with kubectl's rules for which scalars are numbers, booleans or text."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from elbowroom.kube import yamlvalues
from elbowroom.kube.errors import BadInput

# YAML takes far more time and memory to read than JSON.
MAX_CHARACTERS = 256 * 2**20

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_COMMON_MISTAKES = [
    (r"^ *\t", "is indented with a tab: use spaces"),
    (r"^```", "is a Markdown fence: remove it"),
    (r"^\s*//", "starts with //, which is no comment in JSON or YAML"),
    (r"\xa0", "has a no-break space: use a plain one"),
    (r"\{\{|\{%", "is a template: render it first, as with `helm template`"),
]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Quote any text that kubectl would give another type. PyYAML adds its own such cases."""
    style = None if isinstance(yamlvalues.plain_scalar(text), str) else "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def load_all(text: str) -> list[Any]:
    """Return the documents that are not empty. No error quotes the text, which may be secret."""
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"more than {MAX_CHARACTERS >> 20} MiB of YAML: use JSON")
    # Each of several joined files may start with a byte-order mark. kubectl reads line by line, so
    # it needs no space between a separator and a comment, and it ends the last line.
    text = f"\n{text}".replace("\n\ufeff", "\n").replace("\n---#", "\n--- #")[1:]
    text += "" if text.endswith("\n") else "\n"
    try:
        documents = yamlvalues.Builder(yaml.parse(text, _PARSER)).documents()
        return [each for each in documents if each is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        number = min(mark.line + 1, text.count("\n")) if mark else 0
        line = f"line {number}: " if mark else ""
        hint = _mistake_near(text, number)
        raise BadInput(f"not valid YAML: {line}{error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        number = text.count("\n", 0, found.start() if found else 0) + 1
        raise BadInput(
            f"not valid YAML: line {number} has a control character, or the file mixes encodings"
        ) from None


def _mistake_near(text: str, line: int) -> str:
    """Name a common mistake on this line or the two before, since the parser often stops late."""
    lines = text.split("\n", line)[:line]
    for number in range(len(lines), max(0, len(lines) - 3), -1):
        for pattern, cause in _COMMON_MISTAKES:
            if re.search(pattern, lines[number - 1]):
                return f"; line {number} {cause}"
    return ""


def dump_all(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
