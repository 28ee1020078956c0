"""Reads Kubernetes objects from a file or folder: manifests, or the output of `kubectl get`."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from elbowroom.kube import documents, folders, jsontext, meta, yamlvalues
from elbowroom.kube.errors import BadInput
from elbowroom.kube.resource import Resource

T = TypeVar("T")
# Sees each document, and says whether it took it as something else, such as Helm values.
TakeOther = Callable[[object], bool]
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
        key = f"{self.namespace}/{self.name}" if self.namespace else self.name
        return BadInput(f"{self.file}{self.file and ': '}{self.kind} {key}: {problem}")

    def decode(self, type: type[T]) -> T:
        try:
            return meta.decode(self.json, type)
        except msgspec.ValidationError as error:
            raise self.error(field_error(error)) from None


def field_error(error: msgspec.ValidationError, root: str = "") -> str:
    """Return a validation error's message with the field's path first, as the API server does."""
    problem, _, path = str(error).partition(" - at `$")
    name = (root + path.rstrip("`")).lstrip(".")
    problem = problem.replace("`", "").replace(" | null", "")
    return f"{name}: {problem}" if name else problem


@dataclass
class Contents:
    manifests: list[Manifest] = field(default_factory=list)
    # For each typed List, such as a PodList, the kind of its items and their number.
    lists: list[tuple[str, int]] = field(default_factory=list)
    # The number of documents that a `TakeOther` took.
    taken: int = 0

    def extend(self, other: "Contents") -> None:
        self.manifests += other.manifests
        self.lists += other.lists
        self.taken += other.taken


def read(path: Path) -> list[Manifest]:
    """Read a file, or every JSON and YAML file in a folder. `-` is standard input."""
    if path.is_dir():
        return contents_of_folder(folders.files(path)).manifests
    return parse(documents.read_bytes(path))


def contents_of_folder(files: list[folders.File], take: TakeOther | None = None) -> Contents:
    folders.check_is_rendered(files)
    folders.check_size(files)
    found = Contents()
    for file in files:
        with documents.naming_file(file.path):
            data = file.read()
            # Hidden files hold the settings of other tools, such as a CI system.
            if b"apiVersion" in data or not file.is_hidden:
                found.extend(contents_of(data, str(file.path), take=take))
    if not (found.manifests or found.lists or found.taken):
        raise BadInput("the folder has no Kubernetes object in a .json, .yaml or .yml file")
    return found


def parse(data: bytes) -> list[Manifest]:
    """Return every object in the text, with Lists flattened."""
    return contents_of(data).manifests


def contents_of(
    data: bytes, file: str = "", holds: Resource[Any] | None = None, take: TakeOther | None = None
) -> Contents:
    """Parse the text. A folder's `file` may be empty. `holds` gives a missing kind."""
    found = Contents()
    parent = _ManifestHeader(holds.api_version, holds.kind) if holds else _ManifestHeader()
    try:
        values = _documents(data)
        if not values and not file:
            raise BadInput("the file holds no Kubernetes object")
        for number, value in enumerate(values, start=1):
            if take and take(jsontext.values(value)):
                found.taken += 1
                continue
            _flatten(value, f"document {number}", parent, file, found)
    except RecursionError:
        raise BadInput(yamlvalues.TOO_DEEP) from None
    return found


def _documents(data: bytes) -> list[msgspec.Raw]:
    # As in kubectl, a byte that is not UTF-8 becomes U+FFFD. It is nearly always in a comment.
    data = data if documents.is_utf8(data) else data.decode(errors="replace").encode()
    try:
        return documents.as_json(data)
    except BadInput as error:
        # The API server keeps managed fields as they were sent, and kubectl prints them so.
        if b'"fieldsV1"' in data and not isinstance(error, documents.CutOff):
            with contextlib.suppress(*jsontext.DECODE_ERRORS):
                return [msgspec.json.decode(jsontext.repaired(data), type=msgspec.Raw)]
        raise


def _flatten(
    value: msgspec.Raw, where: str, parent: _ManifestHeader, file: str, found: Contents
) -> None:
    try:
        is_array = memoryview(value)[0] == ord("[")
        header = _ManifestHeader(items=value) if is_array else _header(value)
        is_list = is_array or (header.kind.endswith("List") and bool(header.items))
        # Older support bundles leave the kind off a List too.
        is_list |= bool(parent.kind and header.items and not header.kind)
        items = msgspec.json.decode(header.items, type=_Items) if is_list else None
    except msgspec.ValidationError as error:
        raise BadInput(f"{where} is not a Kubernetes object: {field_error(error)}") from None
    if header.items and header.kind and "List".startswith(header.kind) and not is_list:
        raise BadInput(f"{where} is cut off")
    # The server leaves the kind off the items of a NodeList.
    kind = header.kind or parent.kind.removesuffix("List")
    api_version = header.api_version or (parent.api_version if not header.kind else "")
    if is_list:
        if kind.removesuffix("List"):
            found.lists.append((kind.removesuffix("List"), len(items or [])))
        header.api_version, header.kind = api_version, kind
        for number, item in enumerate(items or [], start=1):
            _flatten(item, f"item {number} of {where}", header, file, found)
        return
    if not (kind and api_version):
        missing = f"{where} has no {'apiVersion' if kind else 'kind'}"
        values = "" if kind or api_version else ". For Helm values, run `helm template` first"
        raise BadInput(f"{missing}: it is not a Kubernetes object, or is cut off{values}")
    if header.items and not header.metadata.name:
        raise BadInput(f"{where} has items, but its kind {kind!r} does not end in List")
    if kind in ("Kustomization", "Component") and api_version.startswith("kustomize.config.k8s.io"):
        raise BadInput(folders.KUSTOMIZE)
    names = header.metadata
    found.manifests.append(Manifest(api_version, kind, names.namespace, names.name, value, file))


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
