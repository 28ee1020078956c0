"""Short ways to ask the reports about a snapshot."""

import dataclasses
import json
import tempfile
from pathlib import Path

from elbowroom.reports import queries, sources
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.snapshot import writing
from elbowroom.reports.why import kinds, why


def findings(snapshot, *ids):
    return [x for x in diagnosis.diagnose(snapshot).findings if not ids or x.id in ids]


def found(snapshot):
    return {(each.id, each.object) for each in findings(snapshot)}


def why_of(snapshot, name):
    return why.why(snapshot, dataclasses.replace(kinds.parse((name,)), namespace="default"))


def through_a_file(snapshot, *, without=()):
    """Write a snapshot and read it back. `without` holds plurals that an older release lacked."""
    older = [each for each in queries.QUERIES if each.resource.plural not in without]
    items = list(writing.items_of(snapshot, older))
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"apiVersion": "v1", "kind": "List", "items": items}, file)
        file.flush()
        return sources.from_files([Path(file.name)], queries.QUERIES)
