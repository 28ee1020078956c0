"""Reads what `--from` takes, and notes which of a cluster's objects it does not hold.

That is manifests, the output of `kubectl get` or `kubectl cluster-info dump`, a support bundle or a
must-gather folder.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from elbowroom.kube import bundles, documents, folders, kinds, manifests
from elbowroom.kube.errors import BadInput
from elbowroom.kube.manifests import Contents, Manifest
from elbowroom.kube.meta import Object
from elbowroom.kube.resource import Resource

_LOG_START = re.compile(rb"==== START (logs for container \S+ of pod \S+ ====)")
# Every cluster has these two, and nobody dumps them but as part of all namespaces.
_IN_ALL_NAMESPACES = {"kube-public", "kube-node-lease"}
_BUILT_IN_NAMESPACES = 4
_NAMESPACES = Resource("v1", "Namespace", "namespaces", Object)
_NAMES_SHOWN = 4


@dataclass(frozen=True)
class Gap:
    """Why a dump lacks some objects of a kind."""

    reason: str
    # The namespaces whose objects it does hold.
    namespaces: frozenset[str] = frozenset()


@dataclass
class Dump:
    manifests: list[Manifest] = field(default_factory=list)
    # The kinds that a tool listed, even if it found no object.
    listed: set[str] = field(default_factory=set)
    # By kind.
    gaps: dict[str, Gap] = field(default_factory=dict)


def read(
    path: Path, resources: Iterable[Resource[Any]], take: manifests.TakeOther | None = None
) -> Dump:
    """Read a file, a folder or a tar archive. Of a bundle, only the `resources` are read.

    A misspelt kind is an error.
    """
    resources = tuple(resources)
    if has_several_files(path):
        files = folders.files(path) if path.is_dir() else folders.files_of_archive(path)
        if bundle := bundles.recognize(path.resolve().name, files):
            return _of_bundle(bundle, resources)
        dump = _of_contents(manifests.contents_of_folder(files, take))
    else:
        dump = parse(documents.read_bytes(path), take)
    custom = tuple(dict.fromkeys((each.api_version, each.kind) for each in resources))
    for each in {(x.api_version, x.kind): x for x in dump.manifests}.values():
        if problem := kinds.problem(each.api_version, each.kind, custom, any_version=True):
            raise each.error(problem)
    return dump


def has_several_files(path: Path) -> bool:
    return path.is_dir() or path.name.endswith(folders.ARCHIVES)


def parse(data: bytes, take: manifests.TakeOther | None = None) -> Dump:
    return _of_contents(manifests.contents_of(_without_logs(data), take=take))


def _without_logs(data: bytes) -> bytes:
    """Blank the log blocks of `kubectl cluster-info dump`, and keep the line numbers."""
    kept, position = [], 0
    for start in _LOG_START.finditer(data):
        before = data[start.start() - 1 : start.start()]
        if start.start() < position or before not in (b"", b"\n", b"\r"):
            continue
        # A log need not end with a newline.
        last_line = b"==== END " + start[1]
        if (end := data.find(last_line, start.end())) < 0:
            raise BadInput(f"it is cut off in the {start[1].decode(errors='replace')[:-5]}")
        kept += [data[position : start.start()], b"\n" * data.count(b"\n", start.start(), end)]
        position = end + len(last_line)
    return b"".join([*kept, data[position:]]) if kept else data


def _of_contents(contents: Contents) -> Dump:
    listed = [kind for kind, _ in contents.lists]
    dump = Dump(contents.manifests, set(listed))
    # `kubectl cluster-info dump` writes these Lists for each namespace, and its pods last.
    if not {"Event", "ReplicationController"} <= dump.listed:
        return dump
    pods = [count for kind, count in contents.lists if kind == "Pod"]
    if len(pods) < listed.count("Event"):
        raise BadInput("it is cut off: a namespace of the dump has no PodList")
    if len(pods) < _BUILT_IN_NAMESPACES or pods.count(0) < len(_IN_ALL_NAMESPACES):
        held = frozenset(each.namespace for each in dump.manifests) - {""}
        gap = Gap(f"{_holds_only(held)}: run `kubectl cluster-info dump --all-namespaces`", held)
        dump.gaps = dict.fromkeys(dump.listed - {"Node"}, gap)
    return dump


def _holds_only(namespaces: frozenset[str]) -> str:
    names = sorted(namespaces)
    shown = ", ".join(names[:_NAMES_SHOWN] + ["..."] * (len(names) > _NAMES_SHOWN))
    return f"the dump holds only some namespaces{shown and f' ({shown})'}"


def _of_bundle(bundle: bundles.Bundle, resources: Iterable[Resource[Any]]) -> Dump:
    wanted = {each.plural: each for each in (_NAMESPACES, *resources)}
    dump, held = Dump(), dict[str, set[str]]()
    has_namespace_list = False
    lists = [
        (each, resource)
        for each in bundle.files
        if (resource := wanted.get(each.plural)) and each.group in (None, resource.group)
    ]
    folders.check_size(each.file for each, _ in lists)
    for each, resource in lists:
        try:
            data = each.file.read()
            if each.is_errors:
                if any(documents.parse(data)):
                    raise BadInput("some could not be collected")
                continue
            # Troubleshoot writes `null` for an empty array.
            if data.strip() == b"null":
                data = b"[]"
            contents = manifests.contents_of(data, str(each.file.path), resource)
            if not (contents.manifests or contents.lists):
                raise BadInput("the file is empty")
        except BadInput as error:
            dump.gaps.setdefault(resource.kind, Gap(f"{each.file.path}: {error}"))
            continue
        dump.manifests += contents.manifests
        dump.listed.add(resource.kind)
        has_namespace_list |= b'"NamespaceList"' in data and each.plural == _NAMESPACES.plural
        held.setdefault(resource.kind, set()).update(filter(None, [each.namespace]))
    named = {each.name for each in dump.manifests if each.kind == _NAMESPACES.kind}
    names_all = has_namespace_list or named >= _IN_ALL_NAMESPACES
    names_all |= bundle.is_support_bundle and not named
    for resource in wanted.values():
        if resource.namespaced and resource.kind in dump.listed:
            namespaces = frozenset(held[resource.kind])
            if not names_all or (namespaces and named - namespaces):
                reason = f"{_holds_only(namespaces or frozenset(named))}: run `elbowroom snapshot`"
                dump.gaps.setdefault(resource.kind, Gap(reason, namespaces))
    return dump
