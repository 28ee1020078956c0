"""Generates the CRDs of our kinds."""

from elbowroom.api import (
    diskpool,
    diskvolume,
    headroom,
    nodegroup,
    nodestorage,
    podrange,
    scaler,
    volumemove,
)
from elbowroom.api.common import GROUP, VERSION, Column, CrdDefinition
from elbowroom.api.schema import schema_of
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.cluster import CRDS

_MODULES = (podrange, diskpool, diskvolume, nodestorage, volumemove, headroom, scaler, nodegroup)
KINDS: tuple[CrdDefinition, ...] = tuple(module.KIND for module in _MODULES)

_LAST_COLUMNS = (
    Column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
    Column("Reason", '.status.conditions[?(@.type=="Ready")].reason'),
    Column("Age", ".metadata.creationTimestamp", "date"),
)


def all_crds() -> list[Json]:
    return [_crd(kind) for kind in KINDS]


def _crd(kind: CrdDefinition) -> Json:
    resource = kind.resource
    schema: Json = {"description": kind.description} | schema_of(resource.type)
    schema["properties"] |= {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
    columns = sorted(kind.columns + _LAST_COLUMNS, key=lambda column: column.wide)
    version: Json = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}} | ({"scale": kind.scale} if kind.scale else {}),
        "additionalPrinterColumns": [_column(column) for column in columns],
        "schema": {"openAPIV3Schema": schema},
    }
    if kind.selectable:
        version["selectableFields"] = [{"jsonPath": path} for path in kind.selectable]
    return CRDS.type_meta | {
        "metadata": {"name": f"{resource.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {
                "kind": resource.kind,
                "listKind": f"{resource.kind}List",
                "plural": resource.plural,
                "singular": resource.kind.lower(),
                "categories": ["elbowroom"],
            },
            "versions": [version],
        },
    }


def _column(column: Column) -> Json:
    printed = {"name": column.name, "type": column.type, "jsonPath": column.path}
    return printed | ({"priority": 1} if column.wide else {})
