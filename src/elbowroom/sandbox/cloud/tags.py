"""The commands for tags."""

from elbowroom.sandbox.cloud.listing import page
from elbowroom.sandbox.cloud.parameters import items, maps, required
from elbowroom.sandbox.cloud.state import ApiRefusal, CloudTables, Deferred, Form, Record

_TAGGABLE = {
    "uservm": "virtualmachine",
    "firewallrule": "firewallrule",
    "portforwardingrule": "portforwardingrule",
    "publicipaddress": "publicipaddress",
    "network": "network",
    "volume": "volume",
}
_MAX_TAG = 255


def list_tags(state: CloudTables, form: Form) -> Record:
    tags = [tag for kind in _TAGGABLE.values() for x in state.where(kind) for tag in x["tags"]]
    for name in ("resourceid", "resourcetype", "key", "value"):
        tags = [tag for tag in tags if form.get(name, tag[name]).lower() == tag[name].lower()]
    return page(state, "tag", tags, form)


def create_tags(state: CloudTables, form: Form) -> Deferred:
    def work() -> Record:
        targets, new = _targets(state, form), maps(form, "tags")
        keys = [tag.get("key", "") for tag in new]
        for tag in new:
            if not all(0 < len(tag.get(part, "")) <= _MAX_TAG for part in ("key", "value")):
                raise ApiRefusal(431, f"Tag {tag.get('key')} is empty or too long")
        for target in targets:
            for old in (tag["key"] for tag in target["tags"] if tag["key"] in keys):
                text = f"tag {old} already on {form['resourcetype']} with id {target['id']}"
                raise ApiRefusal(530, text)
        for target in targets:
            where = {"resourceid": target["id"], "resourcetype": form["resourcetype"]}
            target["tags"] += [tag | where for tag in new]
        return {"success": True}

    return Deferred(work)


def delete_tags(state: CloudTables, form: Form) -> Deferred:
    def work() -> Record:
        keys = {tag.get("key") for tag in maps(form, "tags")}
        for target in _targets(state, form):
            kept = [tag for tag in target["tags"] if keys and tag["key"] not in keys]
            if kept == target["tags"]:
                text = "Unable to find any tags which conform to specified parameters."
                raise ApiRefusal(431, text)
            target["tags"] = kept
        return {"success": True}

    return Deferred(work)


def _targets(state: CloudTables, form: Form) -> list[Record]:
    kind = _TAGGABLE.get(required(form, "resourcetype").lower())
    if kind is None:
        text = f"The resource type {form['resourcetype']} doesn't support resource tags"
        raise ApiRefusal(431, text)
    return [state.get(kind, id, "resourceids") for id in items(form, "resourceids")]
