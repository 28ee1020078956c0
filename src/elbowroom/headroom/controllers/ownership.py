"""Finds which objects belong to which Headroom."""

from elbowroom.api.headroom import HEADROOMS, OWNER_LABEL
from elbowroom.kube import errors
from elbowroom.kube.meta import Json, Object


class NameTaken(errors.Failure):
    """An object that the Headroom does not own has the name that it needs."""


def owners(item: Object) -> list[str]:
    """Return the name of the Headroom that controls the object, in a list that may be empty."""
    owner = item.controller
    ours = owner and (owner.api_version, owner.kind) == (HEADROOMS.api_version, HEADROOMS.kind)
    return [owner.name] if owner and ours else []


def missing_metadata(kind: str, live: Object, desired: Json) -> Json:
    """Return the metadata that `live` lacks. Our label or our ownerReference makes it ours."""
    labels, references = desired["metadata"]["labels"], desired["metadata"]["ownerReferences"]
    labelled = live.metadata.labels.get(OWNER_LABEL) == labels[OWNER_LABEL]
    if owners(live) != [references[0]["name"]] and (live.controller or not labelled):
        raise NameTaken(f"{kind} {live.key} has another owner: delete it, or rename the Headroom")
    missing: Json = {}
    if not labels.items() <= live.metadata.labels.items():
        missing["labels"] = labels
    if not live.controller or live.controller.uid != references[0]["uid"]:
        missing["ownerReferences"] = references
    return missing
