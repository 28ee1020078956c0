"""A change to one object: the form of a fix that a program can apply."""

import shlex
from typing import Literal

import msgspec

from elbowroom.kube.meta import Json


class Change(msgspec.Struct, rename="camel", frozen=True):
    # `patch` is a JSON merge patch. `template` is one for a pod, or for its workload's pod
    # template: a pod that exists must be recreated with it.
    action: Literal["create", "patch", "template"]
    kind: str
    name: str
    body: Json
    namespace: str = ""


def patch_command(change: Change) -> str:
    where = ["-n", change.namespace] if change.namespace else []
    body = msgspec.json.encode(change.body).decode()
    target = [change.kind.lower(), change.name, *where]
    return shlex.join(["kubectl", "patch", *target, "--type", "merge", "-p", body])
