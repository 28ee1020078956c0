"""Reads Kubernetes objects from a file or folder: manifests, or the output of `kubectl get`."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from elbowroom.kube import documents, folders, jsontext, meta, yamltext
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
    # The file that holds it, relative to the folder that was read. Empty if a file was read.
    file: str = ""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def error(self, problem: str) -> BadInput:
        """Return an error that names the object, and its file if that is one of a folder's."""
        return BadInput(f"{self.file}{self.file and ': '}{self}: {problem}")

    def decode(self, type: type[T]) -> T:
        try:
            return meta.decode(self.json, type)
        except msgspec.ValidationError as error:
            raise self.error(field_error(error)) from None


def field_error(error: msgspec.ValidationError, root: str = "") -> str:
    """Return a validation error's message with the field's path first, as the API server does."""
    problem, _, path = str(error).partition(" - at `$")
    field = (root + path.rstrip("`")).lstrip(".")
    problem = problem.replace("`", "").replace(" | null", "")
    return f"{field}: {problem}" if field else problem


def read(path: Path) -> list[Manifest]:
    """Read a file, or every JSON and YAML file in a folder. `-` is standard input."""
    if not path.is_dir():
        return parse(documents.read_bytes(path))
    files = folders.files(path)
    folders.check_is_rendered(files)
    found = []
    for file in files:
        with documents.naming_file(file.path):
            data = file.read()
            # Hidden files hold the settings of other tools, such as a CI system.
            if b"apiVersion" in data or not file.is_hidden:
                found += parse(data, str(file.path))
    if not found:
        raise BadInput("the folder has no Kubernetes object in a .json, .yaml or .yml file")
    return found


def parse(data: bytes, file: str = "") -> list[Manifest]:
    """Return every object in the text, with Lists flattened. A folder's `file` may be empty."""
    try:
        values = _documents(data)
        if not values and not file:
            raise BadInput("the file holds no Kubernetes object")
        return [
            manifest
            for number, value in enumerate(values, start=1)
            for manifest in _flatten(value, f"document {number}", _ManifestHeader(), file)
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


def _flatten(
    value: msgspec.Raw, where: str, parent: _ManifestHeader, file: str
) -> Iterator[Manifest]:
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
            yield from _flatten(item, f"item {number} of {where}", header, file)
        return
    # The server leaves the kind off the items of a NodeList.
    kind = header.kind or parent.kind.removesuffix("List")
    api_version = header.api_version or (parent.api_version if not header.kind else "")
    if not (kind and api_version):
        missing = "apiVersion" if kind else "kind"
        raise BadInput(f"{where} has no {missing}: it is cut off, or not a Kubernetes object")
    yield Manifest(api_version, kind, header.metadata.namespace, header.metadata.name, value, file)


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
