"""Reads and writes YAML, with kubectl's rules for which scalars are numbers, booleans or text."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import yaml

from elbowroom.kube import yamlvalues
from elbowroom.kube.errors import BadInput

# YAML takes far more time to read than JSON.
MAX_BYTES = 256 * 2**20
TOO_LARGE = f"more than {MAX_BYTES >> 20} MiB of YAML: use JSON"

_CHUNK_BYTES = 2**20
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
# The small maps that listed objects share are of a subclass.
_Dumper.add_multi_representer(dict, _Dumper.represent_dict)


class _Source:
    """Gives the parser whole lines, a chunk at a time, so that a large text is never copied."""

    def __init__(self, data: bytes) -> None:
        self._file = io.BytesIO(data)

    def read(self, _size: int = 0) -> bytes:
        chunk = b"\n" + self._file.read(_CHUNK_BYTES) + self._file.readline()
        # Each of several joined files may start with a byte-order mark. kubectl reads line by line,
        # so it needs no space between a separator and a comment, and it ends the last line.
        chunk = chunk.replace(b"\n\xef\xbb\xbf", b"\n").replace(b"\n---#", b"\n--- #")
        return chunk[1:] if chunk.endswith(b"\n") else chunk[1:] + b"\n"

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its number."""
        lines = itertools.chain.from_iterable(map(io.BytesIO, iter(self.read, b"")))
        return enumerate((each.decode(errors="surrogateescape") for each in lines), start=1)


def load_all(text: str) -> list[Any]:
    """Return the documents that are not empty. No error quotes the text, which may be secret."""
    return _load(text.encode(errors="surrogatepass"), yamlvalues.Builder)


def as_json(data: bytes) -> list[msgspec.Raw]:
    """Like `load_all`, for UTF-8 text of any size. Each document is converted to JSON."""
    return _load(data, yamlvalues.JsonBuilder)


def _load(data: bytes, builder: type[yamlvalues.Builder]) -> list[Any]:
    if len(data) > MAX_BYTES:
        raise BadInput(TOO_LARGE)
    try:
        documents = builder(yaml.parse(_Source(data), _PARSER)).documents()
        return [each for each in documents if each is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        last = data.count(b"\n") + (not data.endswith(b"\n"))
        number = min(mark.line + 1, last) if mark else 0
        line = f"line {number}: " if mark else ""
        hint = _mistake_near(data, number)
        raise BadInput(f"not valid YAML: {line}{error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError):
        has_control = yaml.reader.Reader.NON_PRINTABLE.search
        number = next((number for number, text in _Source(data).lines() if has_control(text)), 1)
        raise BadInput(
            f"not valid YAML: line {number} has a control character, or the file mixes encodings"
        ) from None


def _mistake_near(data: bytes, line: int) -> str:
    """Name a common mistake on this line or the two before, since the parser often stops late."""
    near = itertools.islice(_Source(data).lines(), max(0, line - 3), line)
    for number, text in reversed(list(near)):
        for pattern, cause in _COMMON_MISTAKES:
            if re.search(pattern, text):
                return f"; line {number} {cause}"
    return ""


def dump_all(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
