"""The baseline of a start: fetches lists page by page and decodes them, keeping nothing.

`python -m benchmarks.bare_decode KUBECONFIG` prints the seconds that each step took, as JSON.
"""

import collections
import contextlib
import gc
import json
import sys
import time
from pathlib import Path

import msgspec
import uvloop

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.client import PAGE_SIZE
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CAPACITIES
from elbowroom.kube.transport import ApiRequest, Transport

# The operator's other lists hold a few objects each.
LARGE = (PODS, NODES, CLAIMS, PERSISTENT_VOLUMES, STORAGE_CAPACITIES, DISK_VOLUMES, NODE_STORAGES)


async def main(kubeconfig):
    credentials, seconds = Credentials(kubeconfig), collections.Counter()
    await credentials.current()
    transport = Transport(credentials, "benchmark")

    @contextlib.contextmanager
    def timed(step):
        began = time.monotonic()
        yield
        seconds[step] += time.monotonic() - began

    for resource in LARGE:
        fields = [("metadata", dict), ("items", list[resource.type])]
        slim = msgspec.json.Decoder(msgspec.defstruct("Page", fields))
        parameters = {"limit": str(PAGE_SIZE), "continue": ""}
        while parameters["continue"] is not None:
            with timed("fetch"):
                body = await transport.call(ApiRequest("GET", resource.path(), parameters))
            with timed("untyped"):
                msgspec.json.decode(body)
            with timed("slim"):
                parameters["continue"] = slim.decode(body).metadata.get("continue") or None
            seconds["bytes"] += len(body)
    await transport.close()
    print(json.dumps(seconds))


if __name__ == "__main__":
    # Collections would slow the untyped decode, and so flatter the operator.
    gc.disable()
    uvloop.run(main(Path(sys.argv[1])))
