"""A cluster runs out of podCIDRs, and gets more without a restart."""

import ipaddress
import itertools
import time
from collections.abc import Sequence

from elbowroom.api.podrange import POD_RANGES, PodRange
from elbowroom.kube import meta
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES, NODES, Node
from elbowroom.sandbox.demo.objects import manifest
from elbowroom.sandbox.demo.stage import Stage
from elbowroom.sandbox.machines.registration import Machine, add_nodes

LIMIT_SECONDS = 1

_SMALL = {"node.kubernetes.io/instance-type": "small"}
_FIRST, _SECOND, _THIRD = "10.1.0.0/20", "172.20.16.0/20", "10.3.0.0/20"


async def play(stage: Stage) -> None:
    await _fill_two_ranges(stage)
    await _node_waits(stage)
    await _third_range(stage)
    await _small_nodes(stage)
    await _range_in_use(stage)


async def _fill_two_ranges(stage: Stage) -> None:
    stage.step("Two discontiguous /20 ranges fill with 32 nodes")
    await stage.apply(_range("range-1", _FIRST, 24), _range("range-2", _SECOND, 24))
    nodes = await _ready(stage, await _add(stage, 32, Machine()))
    halves = [len(_inside(nodes, cidr)) for cidr in (_FIRST, _SECOND)]
    stage.check(halves == [16, 16], "32 nodes are Ready, 16 in each range")
    stage.check(_disjoint(nodes), "no two blocks overlap")
    for name in ("range-1", "range-2"):
        await _counted(stage, name, nodes=16, free=0)
    await stage.kubectl("get", "podranges")


async def _node_waits(stage: Stage) -> None:
    stage.step("Node 33 waits, and says why")
    [node] = await _add(stage, 1, Machine())
    event = await stage.event(f"an Event on {node.name}", "CIDRNotAvailable", node.name)
    await stage.kubectl("events", f"--for=node/{node.name}", "--types=Warning")
    await stage.elbowroom("status")
    node = await stage.client.get(NODES, node.name)
    stage.check(not node.pod_cidrs and not node.ready, f"{node.name} has no block and is NotReady")
    named = all(text in event.message for text in ("range-1", "range-2", "add a PodRange"))
    stage.check(named, "its Event names the full ranges and the remedy")


async def _third_range(stage: Stage) -> None:
    stage.step("A third range is applied, and the node gets its block")
    operator = stage.sandbox.plane.processes["operator"]

    async def served() -> Node | None:
        node = await stage.client.get(NODES, "n33")
        return node if node.pod_cidrs else None

    third = _range("range-3", _THIRD, 24)
    # Sent from here, so that the clock does not count kubectl's own start.
    stage.show_apply(third)
    began = time.monotonic()
    await stage.client.apply(POD_RANGES, third)
    node = await stage.until("a block on n33", served, every=0.005)
    seconds = time.monotonic() - began
    stage.check(_inside([node], _THIRD), f"n33 got {node.pod_cidrs[0]}")
    stage.check(seconds < LIMIT_SECONDS, f"that took {seconds:.2f} s, of {LIMIT_SECONDS} s allowed")
    stage.check(operator.exit_code is None, "the operator was not restarted")
    await _ready(stage, [node])


async def _small_nodes(stage: Stage) -> None:
    stage.step("Small nodes take /26 blocks from the same /20 as their /24 neighbours")
    await stage.apply(_range("range-4", _THIRD, 26, nodeSelector={"matchLabels": _SMALL}))
    await _counted(stage, "range-4", nodes=0, free=60)
    small_machine = Machine(labels=_SMALL)
    small = await _ready(stage, await _add(stage, 2, small_machine))
    large = await _ready(stage, await _add(stage, 1, Machine()))
    small += await _ready(stage, await _add(stage, 2, small_machine))
    names = [node.name for node in small + large]
    columns = "custom-columns=NAME:.metadata.name,BLOCK:.spec.podCIDR"
    await stage.kubectl("get", "nodes", "n33", *sorted(names), "-o", columns)
    sizes = [_block(node).prefixlen for node in _inside(small + large, _THIRD)]
    stage.check(sizes == [26, 26, 26, 26, 24], f"four /26 blocks and a /24 came from {_THIRD}")
    split = {_block(node).supernet(new_prefix=24) for node in small}
    stage.check(len(split) == 1, "the four small blocks share one /24, so 13 stay whole")
    await _counted(stage, "range-3", nodes=2, free=13)
    stage.check(_disjoint((await stage.client.list(ALL_NODES)).items), "no two blocks overlap")


async def _range_in_use(stage: Stage) -> None:
    stage.step("A range in use is not deleted until its nodes are gone")
    holders = _inside((await stage.client.list(ALL_NODES)).items, _FIRST)
    await stage.kubectl("delete", "podrange", "range-1", "--wait=false")
    stage.echo("kubectl", "delete", "node", *(node.name for node in holders[1:]))
    for node in holders[1:]:
        await stage.client.delete(NODES, node)
    remaining = await _counted(stage, "range-1", nodes=1, free=0)
    await stage.kubectl("get", "podranges")
    ready = meta.find_condition(remaining.status.conditions, "Ready")
    terminating = remaining.terminating and ready and ready.reason == "Terminating"
    stage.check(terminating, f"range-1 is still there for its last node, {holders[0].name}")
    await stage.kubectl("delete", "node", holders[0].name)

    async def gone() -> bool:
        return await stage.client.find(POD_RANGES, "range-1") is None

    stage.check(await stage.until("range-1 to go", gone), "range-1 went with its last node")
    await stage.elbowroom("status")


def _range(name: str, cidr: str, mask: int, **spec: object) -> Json:
    return manifest(POD_RANGES, name, {"ipv4": {"cidr": cidr, "nodeMaskSize": mask}, **spec})


async def _add(stage: Stage, how_many: int, machine: Machine) -> list[Node]:
    labels = [f"--label={key}={value}" for key, value in machine.labels.items()]
    stage.echo("elbowroom", "sandbox", "add-nodes", str(how_many), *labels)
    return await add_nodes(stage.client, how_many, machine)


async def _ready(stage: Stage, nodes: Sequence[Node]) -> list[Node]:
    names = {node.name for node in nodes}

    async def all_ready() -> list[Node] | None:
        found = [node for node in (await stage.client.list(ALL_NODES)).items if node.name in names]
        return found if all(node.ready and node.pod_cidrs for node in found) else None

    return await stage.until("the nodes to be Ready", all_ready)


async def _counted(stage: Stage, name: str, nodes: int, free: int) -> PodRange:
    what = f"show {nodes} nodes and {free} free blocks"
    return await stage.wait_for(
        POD_RANGES, name, what, lambda x: (x.status.nodes, x.status.free_blocks) == (nodes, free)
    )


# The results are checked with the standard library, not with the allocator's own arithmetic.
def _block(node: Node) -> ipaddress.IPv4Network:
    return ipaddress.IPv4Network(node.pod_cidrs[0])


def _inside(nodes: Sequence[Node], cidr: str) -> list[Node]:
    return [node for node in nodes if _block(node).subnet_of(ipaddress.IPv4Network(cidr))]


def _disjoint(nodes: Sequence[Node]) -> bool:
    return not any(a.overlaps(b) for a, b in itertools.combinations(map(_block, nodes), 2))
