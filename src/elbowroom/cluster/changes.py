"""A change to one object: the form of a fix that a program can apply."""

import shlex
from typing import Literal

import msgspec

from elbowroom.kube.meta import Json, Object


class Change(msgspec.Struct, rename="camel", frozen=True):
    # create: `body` is a manifest.
    # patch: `body` is a JSON merge patch.
    # template: `body` is a merge patch for the pod's manifest, or its workload's pod template.
    # add: join `body["count"]` more nodes like this one.
    # append: `body` has the `path` and the `value` of a JSON patch that adds to a list.
    action: Literal["create", "patch", "template", "add", "append"]
    kind: str
    name: str
    body: Json
    namespace: str = ""


def patch_command(change: Change, group: str = "") -> str:
    """`group` is the API group, for a kind whose name several groups have."""
    where = ["-n", change.namespace] if change.namespace else []
    appends = change.action == "append"
    body = msgspec.json.encode([{"op": "add"} | change.body] if appends else change.body).decode()
    target = [f"{change.kind.lower()}.{group}".rstrip("."), change.name, *where]
    kind = "json" if appends else "merge"
    return shlex.join(["kubectl", "patch", *target, "--type", kind, "-p", body])


def template_change(pod: Object, spec: Json) -> Change:
    return Change("template", "Pod", pod.name, {"spec": spec}, pod.metadata.namespace)
