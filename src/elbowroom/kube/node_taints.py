"""Adds or removes one taint of a Node, and leaves its other taints as they are."""

from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.node import NODES, Node


class _RawNode(Object):
    spec: Json = {}


async def set_taint(client: Client, name: str, key: str, effect: str | None) -> Node | None:
    """With no effect, remove the taint. Return the Node, or None if it is gone."""
    # Read in full: the patch replaces the list, and the cache drops a taint's timeAdded.
    raw = await client.find(NODES.viewed_as(_RawNode), name)
    if raw is None:
        return None
    taints = [each for each in raw.spec.get("taints", ()) if each["key"] != key]
    taints += [{"key": key, "effect": effect}] if effect else []
    return await client.patch(NODES, raw, {"spec": {"taints": taints}}, if_unchanged=True)
