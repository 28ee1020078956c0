"""Reads JSON or YAML documents from a file, in the encodings that editors and shells write."""

import contextlib
import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import msgspec

from elbowroom.kube import yamltext, yamlvalues
from elbowroom.kube.errors import BadInput

MAX_BYTES = 4 * 1024**3

_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
_CHUNK_BYTES = 2**20
_ESCAPE = re.compile(rb'\\[\\"]')
_STRING = re.compile(rb'"[^"]*"')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_SPACE = re.compile(r"[\s\ufeff]*")


@contextlib.contextmanager
def naming_file(path: PurePath) -> Iterator[None]:
    """Prefix the message of a BadInput with the file's name."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{'stdin' if str(path) == '-' else path}: {error}") from None


def read_bytes(path: Path) -> bytes:
    """Return the file's content as UTF-8 with no byte-order mark. `-` is standard input."""
    try:
        if str(path) == "-":
            data = _read_within_limit(sys.stdin.buffer)
        else:
            with path.open("rb") as file:
                data = _read_within_limit(file, path.stat().st_size)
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


def _read_within_limit(file: BinaryIO, size: int = 0) -> bytes:
    """Read at most MAX_BYTES, in chunks: a pipe does not tell its size, and may have no end."""
    content = io.BytesIO()
    while max(size, content.tell()) <= MAX_BYTES:
        chunk = file.read(_CHUNK_BYTES)
        if not chunk:
            return content.getvalue()
        if not content.tell():
            _check_is_text(chunk)
        content.write(chunk)
    raise BadInput(f"larger than {MAX_BYTES >> 30} GiB")


def _check_is_text(start: bytes) -> None:
    if start.startswith(_ARCHIVES):
        raise BadInput("the file is compressed: unpack it first")
    if bytes(8) in start[:4096]:
        raise BadInput("the file is not text")


def check_json_depth(data: bytes) -> None:
    """Reject valid JSON that is nested too deeply, without a Python loop over the text."""
    skeleton = _ESCAPE.sub(b"", data).translate(bytes.maketrans(b"{}", b"[]"), _NOT_STRUCTURE)
    brackets = _STRING.sub(b"", skeleton.replace(b'""', b""))
    for _ in range(yamlvalues.MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    if brackets:
        raise BadInput(yamlvalues.TOO_DEEP)


def parse(data: bytes) -> list[Any]:
    """Parse one or more JSON values in a row, or a YAML stream."""
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise BadInput(f"{_undecodable(error)}: save the file as UTF-8") from None
    if not text.lstrip().startswith(("{", "[")):
        return yamltext.load_all(text)
    try:
        values = _json_values(text)
    except RecursionError:
        raise BadInput(yamlvalues.TOO_DEEP) from None
    except ValueError as error:
        try:
            # Flow-style YAML starts with a brace too.
            return yamltext.load_all(text)
        except BadInput:
            if text.lstrip().startswith(("{{", "{%")):
                raise
            raise BadInput(f"not valid JSON, or cut off: {error}") from None
    check_json_depth(data)
    return values


def _json_values(text: str) -> list[Any]:
    try:
        return [msgspec.json.decode(text)]
    except msgspec.DecodeError:
        pass
    decoder, values, position = json.JSONDecoder(), list[Any](), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        # kubectl takes YAML after JSON. The blank lines keep the line numbers of its errors.
        if values and text[space.end()] not in "{[":
            return values + yamltext.load_all(
                "\n" * text.count("\n", 0, position) + text[position:]
            )
        value, position = decoder.raw_decode(text, space.end())
        # The standard library lets half a surrogate pair through, which nothing could print.
        msgspec.json.encode(value)
        values.append(value)
    return values
