"""Which objects belong to which Headroom."""

from elbowroom.api.headroom import HEADROOMS, OWNER_LABEL
from elbowroom.kube import errors
from elbowroom.kube.meta import Json, Object


class NameTaken(errors.Failure):
    pass


def owners(item: Object) -> list[str]:
    """The name of the Headroom that controls it, if one does."""
    owner = item.controller
    ours = owner and (owner.api_version, owner.kind) == (HEADROOMS.api_version, HEADROOMS.kind)
    return [owner.name] if owner and ours else []


def claim(kind: str, live: Object, wanted: Json) -> Json:
    """The metadata that `live` lacks. Either of our two marks makes it ours to mend."""
    labels, references = wanted["metadata"]["labels"], wanted["metadata"]["ownerReferences"]
    labelled = live.metadata.labels.get(OWNER_LABEL) == labels[OWNER_LABEL]
    if owners(live) != [references[0]["name"]] and (live.controller or not labelled):
        raise NameTaken(f"{kind} {live.key} is not this Headroom's: delete or rename one of them")
    missing: Json = {}
    if not labels.items() <= live.metadata.labels.items():
        missing["labels"] = labels
    if not live.controller or live.controller.uid != references[0]["uid"]:
        missing["ownerReferences"] = references
    return missing
