"""Makes an earlier leader's podCIDR patches fail, if they are still in flight.

Each such patch carries the Node's resourceVersion, so a newer resourceVersion voids it.
"""

import asyncio
import itertools
import uuid

import structlog

from elbowroom.api.common import GROUP
from elbowroom.kube import errors, tasks
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.node import NODES, Node

# An annotation on a Node without a podCIDR. The patch that writes the podCIDR removes it.
FENCE = f"{GROUP}/fence"

_AT_ONCE = 32
_RETRY = Backoff(0.1, 5)

log = structlog.get_logger()


async def bump_resource_version(client: Client, nodes: Cache[Node], node: Node) -> None:
    patch = {"metadata": {"annotations": {FENCE: uuid.uuid4().hex[:12]}}}
    nodes.assume(await client.patch(NODES, node, patch))


async def fence(client: Client, events: Recorder, nodes: Cache[Node]) -> bool:
    """Patch each Node without a podCIDR. Return whether no patch was refused.

    A patch's reply shows a podCIDR that has landed first. Without every reply, a relist does.
    """
    pending = [node for node in nodes if not node.pod_cidrs]
    refused: list[Node] = []
    patched: list[Node] = []

    async def bump(node: Node) -> None:
        for failures in itertools.count(1):
            try:
                await bump_resource_version(client, nodes, node)
                patched.append(node)
            except (errors.NotFound, errors.Conflict):
                pass
            except (errors.Forbidden, errors.Invalid) as error:
                # Whatever refuses this patch refuses a late one too. It must not stop the rest.
                refused.append(node)
                events.warning(NODES, node, "FenceRefused", f"cannot patch the node: {error}")
            except errors.Failure as error:
                log.warning("cannot fence a node", node=node.name, error=str(error))
                await asyncio.sleep(_RETRY.delay(failures))
                continue
            return

    await tasks.for_each(pending, bump, _AT_ONCE)
    if len(patched) < len(pending):
        await nodes.refresh()
    log.info("fenced off the last leader", nodes=len(pending), refused=len(refused))
    return not refused
