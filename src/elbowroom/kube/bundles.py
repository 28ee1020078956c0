"""Knows which file holds which kind in a Troubleshoot support bundle and in a must-gather folder.

Both also hold logs, and JSON that is no Kubernetes object, so files are chosen by their path.
"""

import re
from dataclasses import dataclass

from elbowroom.kube.folders import File


@dataclass(frozen=True)
class BundleFile:
    file: File
    plural: str
    # The namespace whose objects of this kind it lists, if it is such a list.
    namespace: str = ""
    # Whether it says why objects could not be collected.
    is_errors: bool = False
    # The API group, if the path tells it. OpenShift has its own `nodes`, for one.
    group: str | None = None


@dataclass(frozen=True)
class Bundle:
    files: list[BundleFile]
    # A support bundle holds every namespace unless it says otherwise. must-gather holds a few.
    is_support_bundle: bool


_SUPPORT_MARK = re.compile(r"/cluster-resources/(nodes|namespaces|pods/[^/]+)\.json\Z")
_SUPPORT_FILE = re.compile(
    r"/cluster-resources/(?:custom-resources/(?P<custom>[^/.]+)\.(?P<group>[^/]+?)"
    r"|(?P<name>[^/.]+?))"
    r"(?:(?P<errors>-errors)|/(?P<namespace>[^/]+))?\.json\Z"
)
_SUPPORT_NAMES = {
    "pvs": "persistentvolumes",
    "pvcs": "persistentvolumeclaims",
    "resource-quota": "resourcequotas",
}
_GATHER_MARK = re.compile(r"/(cluster-scoped-resources/core/|namespaces/[^/]+/core/pods\.yaml\Z)")
_GATHER_FILES = (
    re.compile(r"/namespaces/[^/]+/(?P<plural>pods)/(?P<pod>[^/]+)/(?P=pod)\.yaml\Z"),
    re.compile(r"/(?P<plural>namespaces)/(?P<name>[^/]+)/(?P=name)\.yaml\Z"),
    re.compile(r"/namespaces/(?P<namespace>[^/]+)/(?P<group>[^/]+)/(?P<plural>[^/]+)\.yaml\Z"),
    re.compile(r"/namespaces/[^/]+/(?P<group>[^/]+)/(?P<plural>[^/]+)/[^/]+\.yaml\Z"),
    re.compile(r"/cluster-scoped-resources/(?P<group>[^/]+)/(?P<plural>[^/]+?)(/[^/]+)?\.yaml\Z"),
)


def recognize(folder_name: str, files: list[File]) -> Bundle | None:
    """Return the files that hold objects, or None if the folder is neither kind of bundle."""
    paths = {f"/{folder_name}/{x.path}": x for x in files if not x.path.name.startswith(".")}
    if any(map(_SUPPORT_MARK.search, paths)):
        found, is_support_bundle = [_of_support_bundle(*each) for each in paths.items()], True
    elif any(map(_GATHER_MARK.search, paths)):
        found, is_support_bundle = [_of_must_gather(*each) for each in paths.items()], False
    else:
        return None
    return Bundle(list(filter(None, found)), is_support_bundle)


def _of_support_bundle(path: str, file: File) -> BundleFile | None:
    if not (found := _SUPPORT_FILE.search(path)):
        return None
    if found["custom"]:
        # A namespace without such objects has no file, so the files say nothing of namespaces.
        return BundleFile(file, found["custom"], group=found["group"])
    plural = _SUPPORT_NAMES.get(found["name"], found["name"].replace("-", ""))
    return BundleFile(file, plural, found["namespace"] or "", bool(found["errors"]))


def _of_must_gather(path: str, file: File) -> BundleFile | None:
    if not (found := next(filter(None, (each.search(path) for each in _GATHER_FILES)), None)):
        return None
    namespace, group = (found.groupdict().get(each, "") for each in ("namespace", "group"))
    return BundleFile(file, found["plural"], namespace, group="" if group == "core" else group)
