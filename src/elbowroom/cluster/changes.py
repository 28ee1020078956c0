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
    action: Literal["create", "patch", "template", "add"]
    kind: str
    name: str
    body: Json
    namespace: str = ""


def patch_command(change: Change) -> str:
    where = ["-n", change.namespace] if change.namespace else []
    body = msgspec.json.encode(change.body).decode()
    target = [change.kind.lower(), change.name, *where]
    return shlex.join(["kubectl", "patch", *target, "--type", "merge", "-p", body])


def template_change(pod: Object, spec: Json) -> Change:
    return Change("template", "Pod", pod.name, {"spec": spec}, pod.metadata.namespace)
