"""Reads Kubernetes objects from a file: manifests, or the output of `kubectl get`."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from elbowroom.kube import documents, jsontext, meta, yamltext
from elbowroom.kube.errors import BadInput

T = TypeVar("T")
_Items = list[msgspec.Raw] | None


class _ManifestMetadata(meta.Struct):
    name: str = ""
    namespace: str = ""


class _ManifestHeader(meta.Struct):
    api_version: str = ""
    kind: str = ""
    metadata: _ManifestMetadata = msgspec.field(default_factory=_ManifestMetadata)
    # Left undecoded, so that a large dump is never held as dictionaries.
    items: msgspec.Raw = msgspec.Raw()


@dataclass(frozen=True, slots=True)
class Manifest:
    api_version: str
    kind: str
    namespace: str
    name: str
    json: msgspec.Raw

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def decode(self, type: type[T]) -> T:
        try:
            return meta.decode(self.json, type)
        except msgspec.ValidationError as error:
            raise BadInput(f"{self}: {field_error(error)}") from None


def field_error(error: msgspec.ValidationError, root: str = "") -> str:
    """Return a validation error's message with the field's path first, as the API server does."""
    problem, _, path = str(error).partition(" - at `$")
    field = (root + path.rstrip("`")).lstrip(".")
    problem = problem.replace("`", "").replace(" | null", "")
    return f"{field}: {problem}" if field else problem


def read(path: Path) -> list[Manifest]:
    return parse(documents.read_bytes(path))


def parse(data: bytes) -> list[Manifest]:
    """Return every object in the text, with Lists flattened."""
    try:
        values = _documents(data)
        if not values:
            raise BadInput("the file holds no Kubernetes object")
        return [
            manifest
            for number, value in enumerate(values, start=1)
            for manifest in _flatten(value, f"document {number}", _ManifestHeader())
        ]
    except RecursionError:
        raise BadInput(yamltext.TOO_DEEP) from None


def _documents(data: bytes) -> list[msgspec.Raw]:
    try:
        return _json_documents(data)
    except (BadInput, RecursionError):
        # The API server keeps managed fields as they were sent, and kubectl prints them so.
        if b'"fieldsV1"' in data:
            with contextlib.suppress(*jsontext.DECODE_ERRORS):
                return [msgspec.json.decode(jsontext.repaired(data), type=msgspec.Raw)]
        raise


def _json_documents(data: bytes) -> list[msgspec.Raw]:
    try:
        if not data.isascii():
            data.decode()
        value = msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return [msgspec.Raw(msgspec.json.encode(each)) for each in documents.parse(data)]
    documents.check_json_depth(data)
    return [value]


def _flatten(value: msgspec.Raw, where: str, parent: _ManifestHeader) -> Iterator[Manifest]:
    try:
        is_array = memoryview(value)[0] == ord("[")
        header = _ManifestHeader(kind="List", items=value) if is_array else _header(value)
        is_list = header.kind.endswith("List") and bool(header.items)
        items = msgspec.json.decode(header.items, type=_Items) if is_list else None
    except msgspec.ValidationError as error:
        raise BadInput(f"{where} is not a Kubernetes object: {field_error(error)}") from None
    if header.items and header.kind and "List".startswith(header.kind) and not is_list:
        raise BadInput(f"{where} is cut off")
    if is_list:
        for number, item in enumerate(items or [], start=1):
            yield from _flatten(item, f"item {number} of {where}", header)
        return
    # The server leaves the kind off the items of a NodeList.
    kind = header.kind or parent.kind.removesuffix("List")
    api_version = header.api_version or (parent.api_version if not header.kind else "")
    if not (kind and api_version):
        missing = "apiVersion" if kind else "kind"
        raise BadInput(f"{where} has no {missing}: it is cut off, or not a Kubernetes object")
    yield Manifest(api_version, kind, header.metadata.namespace, header.metadata.name, value)


def _header(value: msgspec.Raw) -> _ManifestHeader:
    try:
        return msgspec.json.decode(value, type=_ManifestHeader)
    except msgspec.ValidationError:
        fields = meta.decode(value, meta.Json)
        items = fields.pop("items", None)
        header = meta.convert(fields, _ManifestHeader)
        if items is not None:
            header.items = msgspec.Raw(msgspec.json.encode(items))
        return header
