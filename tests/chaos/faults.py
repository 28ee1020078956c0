"""What goes wrong. A fault returns once it is over, though the cluster may not have recovered.

Each returns whether it met work under way: a write other than to a Lease or an Event, a command
that changes a machine, or a VM that is coming or going.
"""

import asyncio
import contextlib
import math
import re
import signal
from dataclasses import dataclass

from elbowroom.sandbox.cloud.simulator import Fault as CloudFault
from tests.chaos.checker.api import Unavailable
from tests.chaos.checker.world import at
from tests.chaos.rig import PATIENCE
from tests.support.waiting import eventually

_WRITES = "POST|PUT|PATCH|DELETE"
_OF_CONSEQUENCE = r"^(?!.*/(leases|events)\b)"
# How long a fault waits for the moment that hurts most, before it strikes anyway.
_AIM_SECONDS = 1.5
_CLOUD_WRITES = (
    "deployVirtualMachine",
    "destroyVirtualMachine",
    "createPortForwardingRule",
    "deletePortForwardingRule",
    "createFirewallRule",
    "deleteFirewallRule",
    "createTags",
)
_VPC_WRITES = ("createNetworkACL", "deleteNetworkACL")
_CKS_WRITES = ("scaleKubernetesCluster", "deleteTags")


async def kill_leader(rig, chance):
    """Just after a write has landed, and before its reply."""
    leader = await rig.leader()
    trap = rig.operators[leader].swallow_reply(_WRITES, _OF_CONSEQUENCE)
    await _aim(lambda: trap.statuses)
    leader.kill()
    trap.lift()
    leader.start()
    return bool(trap.hits)


async def kill_leader_with_a_write_on_its_way(rig, chance):
    """The write reaches the API server only after the next leader has begun."""
    leader = await rig.leader()
    trap = rig.operators[leader].hold(_WRITES, _OF_CONSEQUENCE, times=math.inf)
    await _aim(lambda: trap.hits)
    leader.kill()
    trap.times = 0
    leader.start()
    await rig.leader()
    await asyncio.sleep(chance.uniform(0, 1.5))
    trap.lift()
    return bool(trap.hits)


async def stop_leader(rig, chance):
    leader = await rig.leader()
    async with holding_a_write(rig.operators[leader]) as at_work:
        stop = asyncio.create_task(leader.stop())
        await asyncio.sleep(0)
    assert await stop == 0, f"{leader.name} did not stop cleanly"
    leader.start()
    return at_work


async def freeze_leader(rig, chance):
    """Until the other has led for a while."""
    leader = await rig.leader()
    async with holding_a_write(rig.operators[leader]) as at_work:
        leader.signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(rig.lease_seconds)
        await rig.leader()
        await asyncio.sleep(chance.uniform(0, 1.5))
    finally:
        leader.signal(signal.SIGCONT)
    # Until it has noticed, it would pass for the leader.
    await asyncio.sleep(0.5)
    return at_work


async def kill_agent(rig, chance):
    """Inside a command that changes its machine."""

    def powered():
        return [machine for machine in rig.machines.values() if machine.powered]

    for machine in await eventually(powered, seconds=PATIENCE):
        machine.busy.clear()
    await _aim(lambda: any(machine.busy.is_set() for machine in powered()))
    busy = [each for each in powered() if each.busy.is_set()]
    machine = chance.choice(busy or powered())
    machine.agent.kill()
    await asyncio.sleep(chance.uniform(0, 1))
    if machine.powered:
        machine.agent.start()
    return bool(busy)


async def kill_api_server(rig, chance):
    return await _restart_under_a_write(rig, "kube-apiserver", 0)


async def kill_etcd(rig, chance):
    return await _restart_under_a_write(rig, "etcd", chance.uniform(0, 1))


async def cut_leader_off(rig, chance):
    return await _cut(rig.operators[await rig.leader()], chance.uniform(0.2, rig.lease_seconds))


async def cut_agents_off(rig, chance):
    return await _cut(rig.agents_proxy, chance.uniform(0.2, 3))


async def lose_api_replies(rig, chance):
    proxies = (rig.agents_proxy, *rig.operators.values())
    traps = [proxy.lose_reply(_WRITES, _OF_CONSEQUENCE, times=3) for proxy in proxies]
    await asyncio.sleep(chance.uniform(1, 3))
    for trap in traps:
        trap.lift()
    return any(trap.hits for trap in traps)


async def cut_cloud_off(rig, chance):
    """From the operator's next call on."""
    with _in_the_cloud(rig, CloudFault("*", "lose-request", 10**6)) as trap:
        await _aim(lambda: trap.times < 10**6)
        await asyncio.sleep(chance.uniform(0.5, 3))
        return trap.times < 10**6 and await _a_vm_is_changing(rig)


async def lose_a_cloud_reply(rig, chance):
    """Writes to the cloud are few, so this waits for one until the round is over."""
    writes = _CLOUD_WRITES + _VPC_WRITES * rig.has_vpc + _CKS_WRITES * rig.has_cks
    with _in_the_cloud(rig, CloudFault(chance.choice(writes), "lose-reply")) as trap:
        while trap.times and not rig.round_is_over:
            await asyncio.sleep(0.5)
    return not trap.times


async def _aim(probe):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_AIM_SECONDS):
            await eventually(probe, "the moment")


@contextlib.asynccontextmanager
async def holding_a_write(*proxies):
    """Yield whether a write came. It goes on to the API server when the block ends."""
    traps = [proxy.hold(_WRITES, _OF_CONSEQUENCE) for proxy in proxies]
    try:
        await _aim(lambda: any(trap.hits for trap in traps))
        yield any(trap.hits for trap in traps)
    finally:
        for trap in traps:
            trap.lift()


async def _a_vm_is_changing(rig):
    with contextlib.suppress(Unavailable):
        groups = (await rig.api.objects("groups")).values()
        return any(x["phase"] != "Joined" for y in groups for x in at(y, "status.members", []))
    return False


async def _restart_under_a_write(rig, name, seconds):
    async with holding_a_write(rig.agents_proxy, *rig.operators.values()) as at_work:
        pass
    await restart(rig, name, seconds)
    return at_work


async def restart(rig, name, seconds):
    async def serves():
        process.check()
        await asyncio.sleep(0.3)
        with contextlib.suppress(Unavailable):
            return (await rig.api.call("GET", "/api/v1/namespaces/default"))[0] == 200

    process = rig.plane.processes[name]
    process.kill()
    await asyncio.sleep(seconds)
    process.start()
    await eventually(serves, f"{name} to come back", PATIENCE)


async def _cut(proxy, seconds):
    trap = proxy.lose_request(".*", "", times=math.inf)
    proxy.cut_watches()
    await asyncio.sleep(seconds)
    trap.lift()
    writes = (each for each in trap.hits if re.fullmatch(_WRITES, each.method))
    return any(re.search(_OF_CONSEQUENCE, each.url) for each in writes)


@contextlib.contextmanager
def _in_the_cloud(rig, trap):
    rig.cloud.faults.append(trap)
    try:
        yield trap
    finally:
        rig.cloud.faults = [each for each in rig.cloud.faults if each is not trap]


@dataclass(frozen=True)
class Kind:
    strike: object
    # Faults of one target take turns, and all others overlap.
    target: str | None
    weight: int

    @property
    def name(self):
        return self.strike.__name__.replace("_", " ")


KINDS = (
    Kind(kill_leader, "leader", 4),
    Kind(kill_leader_with_a_write_on_its_way, "leader", 3),
    Kind(stop_leader, "leader", 2),
    Kind(freeze_leader, "leader", 3),
    Kind(cut_leader_off, "leader", 4),
    Kind(kill_agent, "agent", 22),
    Kind(kill_api_server, "control plane", 2),
    Kind(kill_etcd, "control plane", 2),
    Kind(cut_agents_off, "agents' connections", 14),
    Kind(lose_api_replies, "replies", 18),
    Kind(cut_cloud_off, "cloud", 10),
    Kind(lose_a_cloud_reply, None, 16),
)


def schedule(chance):
    """Each kind once, so that a short run has them all, and then by weight, without end."""
    yield from chance.sample(KINDS, len(KINDS))
    while True:
        yield from chance.choices(KINDS, [kind.weight for kind in KINDS])
