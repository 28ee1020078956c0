"""Reads JSON or YAML documents from a file, in the encodings that editors and shells write."""

import codecs
import contextlib
import io
import json
import os
import re
import stat
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, BinaryIO, NamedTuple

import msgspec

from elbowroom.kube import jsontext, yamltext, yamlvalues
from elbowroom.kube.errors import BadInput

MAX_BYTES = 4 * 1024**3
# For a pipe or an archive. Its size shows only as it is read, so a refusal costs this much memory.
MAX_STREAM_BYTES = 512 * 2**20

_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
_CHUNK_BYTES = 2**20
_ESCAPE = re.compile(rb'\\[\\"]')
_STRING = re.compile(rb'"[^"]*"')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_SPACE = re.compile(r"[\s\ufeff]*")
_BACKSLASHES = re.compile(rb"\\*.?", re.DOTALL)


class Limit(NamedTuple):
    size: int
    refusal: str

    def check(self, size: int) -> None:
        if size > self.size:
            raise BadInput(self.refusal)


class CutOff(BadInput):
    """The text is valid JSON as far as it goes."""


_FILE_LIMIT = Limit(MAX_BYTES, f"larger than {MAX_BYTES >> 30} GiB")
_PIPE_LIMIT = Limit(
    MAX_STREAM_BYTES, f"more than {MAX_STREAM_BYTES >> 20} MiB from a pipe: save it as a file first"
)
_YAML_LIMIT = Limit(yamltext.MAX_BYTES, yamltext.TOO_LARGE)


@contextlib.contextmanager
def naming_file(path: PurePath) -> Iterator[None]:
    """Prefix the message of a BadInput with the file's name."""
    try:
        yield
    except (BadInput, MemoryError) as error:
        problem = error if isinstance(error, BadInput) else "there is not enough memory to read it"
        raise BadInput(f"{'stdin' if str(path) == '-' else path}: {problem}") from None


def read_bytes(path: Path, limit: Limit | None = None) -> bytes:
    """Return the file's content as UTF-8 with no byte-order mark. `-` is standard input.

    Without a `limit`, that of JSON or of YAML applies.
    """
    try:
        if str(path) == "-":
            data = _read_within_limit(sys.stdin.buffer, limit)
        else:
            with path.open("rb") as file:
                data = _read_within_limit(file, limit)
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from error
    return as_utf8(data)


def as_utf8(data: bytes) -> bytes:
    encoding = json.detect_encoding(data)
    try:
        # A dump may take gigabytes, so one that is UTF-8 already is not copied.
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        raise BadInput(f"{_undecodable(error)}: the file is cut off, or mixes encodings") from None


def _undecodable(error: UnicodeDecodeError) -> str:
    line = error.object[: error.start].decode(error.encoding).count("\n") + 1
    return f"line {line} is not {error.encoding.upper()}"


def _read_within_limit(file: BinaryIO, limit: Limit | None) -> bytes:
    """Refuse a file by its size. Read in chunks: a pipe has no size, and may have no end."""
    size, chunk = _size_of(file), file.read(_CHUNK_BYTES)
    _check_is_text(chunk)
    if limit is None:
        start = chunk.decode(json.detect_encoding(chunk), errors="replace")
        json_limit = _PIPE_LIMIT if size is None else _FILE_LIMIT
        limit = json_limit if _starts_as_json(start) else _YAML_LIMIT
    content = io.BytesIO()
    while chunk:
        limit.check(max(size or 0, content.tell() + len(chunk)))
        content.write(chunk)
        chunk = file.read(_CHUNK_BYTES)
    return content.getvalue()


def _size_of(file: BinaryIO) -> int | None:
    try:
        status = os.fstat(file.fileno())
    except io.UnsupportedOperation:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _starts_as_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _check_is_text(start: bytes) -> None:
    if start.startswith(_ARCHIVES):
        raise BadInput("the file is compressed: unpack it first")
    if bytes(8) in start[:4096]:
        raise BadInput("the file is not text")


def _chunks(data: bytes) -> Iterator[bytes]:
    """Split the text, but never after a backslash, so that each escape stays whole."""
    start = 0
    while start < len(data):
        last = _BACKSLASHES.match(data, start + _CHUNK_BYTES)
        assert last
        yield data[start : last.end()]
        start = last.end()


def is_utf8(data: bytes) -> bool:
    """Check in chunks, since one emoji makes Python's text take four bytes for each character."""
    try:
        for _ in codecs.iterdecode(_chunks(data), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _check_json_depth(data: bytes) -> None:
    """Reject valid JSON that is nested too deeply, without a Python loop over the text."""
    table = bytes.maketrans(b"{}", b"[]")
    parts = (_ESCAPE.sub(b"", each).translate(table, _NOT_STRUCTURE) for each in _chunks(data))
    brackets = _STRING.sub(b"", b"".join(each.replace(b'""', b"") for each in parts))
    for _ in range(yamlvalues.MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    if brackets:
        raise BadInput(yamlvalues.TOO_DEEP)


def parse(data: bytes) -> list[Any]:
    """Parse one or more JSON values in a row, or a YAML stream."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise BadInput(f"{_undecodable(error)}: save the file as UTF-8") from None
    return [jsontext.values(each) for each in as_json(data)]


def as_json(data: bytes) -> list[msgspec.Raw]:
    """Like `parse`, for valid UTF-8 of any size. Each document is left as JSON text."""
    start = data[:_CHUNK_BYTES].decode(errors="replace").lstrip()
    if not _starts_as_json(start):
        return yamltext.as_json(data)
    try:
        return _json_values(data)
    except RecursionError:
        raise BadInput(yamlvalues.TOO_DEEP) from None
    except ValueError as error:
        problem = f"not valid JSON, or cut off: {error}"
        if isinstance(error, json.JSONDecodeError) and _is_at_end(error):
            raise CutOff(problem) from None
    try:
        # Flow-style YAML starts with a brace too.
        return yamltext.as_json(data)
    except BadInput:
        if start.startswith(("{{", "{%")):
            raise
        raise BadInput(problem) from None


def _is_at_end(error: json.JSONDecodeError) -> bool:
    return error.pos == len(error.doc) or error.msg.startswith("Unterminated string")


def _json_values(data: bytes) -> list[msgspec.Raw]:
    with contextlib.suppress(msgspec.DecodeError):
        return [_one_value(data)]
    # It only finds the end of each value, or the line of an error, and so keeps no object.
    decoder = json.JSONDecoder(object_pairs_hook=len)
    text, values, position = data.decode(), list[msgspec.Raw](), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        # kubectl takes YAML after JSON. The blank lines keep the line numbers of its errors.
        if values and text[space.end()] not in "{[":
            rest = "\n" * text.count("\n", 0, position) + text[position:]
            return values + yamltext.as_json(rest.encode())
        _, position = decoder.raw_decode(text, space.end())
        values.append(_strict_json(text[space.end() : position]))
    return values


def _strict_json(text: str) -> msgspec.Raw:
    try:
        return _one_value(text.encode())
    except msgspec.DecodeError:
        # The standard library also takes NaN, which becomes null, and half a surrogate pair, which
        # nothing could print and which fails here.
        return _one_value(msgspec.json.encode(json.loads(text)))


def _one_value(data: bytes) -> msgspec.Raw:
    value = msgspec.json.decode(data, type=msgspec.Raw)
    _check_json_depth(data)
    return value
