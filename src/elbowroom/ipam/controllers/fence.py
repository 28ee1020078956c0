"""Makes patches that are still on their way fail.

Every patch that gives a block carries the Node's resourceVersion, so moving that voids it.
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

# On a Node that has no block yet. The patch that gives the block removes it.
FENCE = f"{GROUP}/fence"

_AT_ONCE = 32
_RETRY = Backoff(0.1, 5)

log = structlog.get_logger()


async def move_version(client: Client, nodes: Cache[Node], node: Node) -> None:
    patch = {"metadata": {"annotations": {FENCE: uuid.uuid4().hex[:12]}}}
    nodes.assume(await client.patch(NODES, node, patch))


async def fence(client: Client, events: Recorder, nodes: Cache[Node]) -> bool:
    """Moves every blockless Node of a fresh cache, then lists again. Says whether all moved."""
    blockless = [node for node in nodes if not node.pod_cidrs]
    refused: list[Node] = []

    async def move(node: Node) -> None:
        for failures in itertools.count(1):
            try:
                await move_version(client, nodes, node)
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

    if blockless:
        await tasks.for_each(blockless, move, _AT_ONCE)
        await nodes.refresh()
    log.info("fenced off the last leader", nodes=len(blockless), refused=len(refused))
    return not refused
