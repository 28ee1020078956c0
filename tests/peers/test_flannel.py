"""flannel from its own manifest, on real kubelets, in a cluster that has run out of blocks."""

import asyncio
import ipaddress
import json
import re
from typing import NamedTuple

import pytest

from elbowroom.kube import yamltext
from tests.lab import steps, stock, traffic
from tests.lab.lab import HUB, address_of, running
from tests.support import peers
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.root,
    pytest.mark.peer("flanneld", "flannel-install-conf", "flannel-cni", "flannel-source"),
    pytest.mark.timeout(2400),
]

# One block, for two nodes.
POD_SUBNET = "10.244.0.0/24"
FLANNEL = "-n=kube-flannel"
DAEMON = (FLANNEL, "daemonset/kube-flannel-ds")


class Server(NamedTuple):
    pod: str
    ip: str
    service_ip: str


@pytest.fixture
async def lab(kube_bin):
    async with running(kube_bin, nodes=2, blank=0, seconds=2400, bare=True) as lab:
        lab.patience_seconds = 600
        await asyncio.gather(stock.install(lab, POD_SUBNET), install_flannel(lab))
        try:
            yield lab
        finally:
            logs = ("kubectl", "logs", FLANNEL, "-l=app=flannel", "--prefix", "--tail=15")
            print((await lab.attempt("exec", "--", *logs)).out)


async def install_flannel(lab):
    text = (peers.folder("flannel-source") / "Documentation/kube-flannel.yml").read_text()
    plugin, daemon = dict.fromkeys(re.findall(r"image: (\S+)", text))
    await lab.script("image", plugin, f"{peers.program('flannel-cni')}=/flannel")
    programs = (
        f"{peers.program('flanneld')}=/opt/bin/flanneld",
        f"{peers.program('flannel-install-conf')}=/opt/bin/install-conf",
    )
    await lab.script("image", daemon, *programs, *stock.IPTABLES)
    await lab.kubectl("apply", "-f", "-", stdin=text.replace("10.244.0.0/16", POD_SUBNET))


async def slowly(lab, probe):
    return await eventually(probe, seconds=lab.patience_seconds, every=2)


async def out_of_blocks(lab):
    """The numbers of the node that got the one block, and of the node that waits."""

    async def served():
        nodes = (await lab.get("nodes"))["items"]
        return [x["metadata"]["name"] for x in nodes if "podCIDR" in x["spec"]]

    [name] = await slowly(lab, served)
    old = int(name.removeprefix("node"))
    await lab.wait("condition=Ready", f"node/{name}")
    await lab.wait("condition=Ready", FLANNEL, "pod", *await flannel_on(lab, old))
    await flannel_says(lab, 3 - old, "pod cidr not assigned")
    return old, 3 - old


async def flannel_on(lab, number):
    found = await lab.get("pods", FLANNEL, f"--field-selector=spec.nodeName=node{number}")
    return [each["metadata"]["name"] for each in found["items"]]


async def flannel_says(lab, number, *words):
    async def said():
        for pod in await flannel_on(lab, number):
            log = (await lab.attempt("exec", "--", "kubectl", "logs", FLANNEL, pod)).out
            return all(each in log for each in words)
        return False

    await slowly(lab, said)


async def the_plan(lab):
    answer = await steps.elbowroom(lab, "plan --add-nodes 1 -o json")
    print(answer.out, answer.err)
    plan = json.loads(answer.out)
    assert (answer.code, plan["wall"]) == (1, "addresses")
    return plan


async def server_on(lab, number):
    name = f"web{number}"
    pod = await lab.run_pod(name, f"node{number}", script=traffic.SERVER)
    await lab.apply(traffic.service(name, name))
    service = await lab.get("service", name)
    return Server(name, pod["status"]["podIP"], service["spec"]["clusterIP"])


def serve_beside_the_nodes(lab):
    lab.start("machine", "busybox", "sh", "-ec", traffic.SERVER.replace("/tmp", "/run"))


async def test_after_the_steps_of_plan_pods_on_two_ranges_reach_each_other(lab):
    old, new = await out_of_blocks(lab)
    first = await server_on(lab, old)
    plan = await the_plan(lab)
    for step in plan["steps"]:
        await steps.carry_out(lab, step)
    await lab.kubectl("apply", "-f", "-", stdin=plan["fix"])

    await lab.wait("condition=Ready", "pods", FLANNEL, "--all")
    second = await server_on(lab, new)
    cidrs = [
        ipaddress.ip_network(x["spec"]["ipv4"]["cidr"]) for x in yamltext.load_all(plan["fix"])
    ]
    assert not cidrs[0].overlaps(cidrs[1])
    for server, cidr in zip((first, second), cidrs, strict=True):
        assert ipaddress.ip_address(server.ip) in cidr
    assert " via " not in await lab.outside("ip", "route")
    serve_beside_the_nodes(lab)
    for number, client, server in ((old, first, second), (new, second, first)):
        assert "dev flannel.1" in await lab.on_node(number, "ip", "route", "get", server.ip)
        for address in (server.ip, server.service_ip):
            assert await traffic.seen_as(lab, client.pod, address) == client.ip
        assert await traffic.seen_as(lab, client.pod, HUB) == address_of(number)

    assert (await steps.elbowroom(lab, "plan --add-nodes 1")).code == 0
    assert json.loads((await steps.elbowroom(lab, "doctor -o json")).out)["findings"] == []

    # The steps delete all of flannel's pods at once, which is safe only if traffic goes on.
    await lab.kubectl("delete", *DAEMON, "--cascade=foreground")
    assert await flannel_on(lab, old) == await flannel_on(lab, new) == []
    assert await traffic.seen_as(lab, first.pod, second.service_ip) == first.ip


async def test_what_fails_without_each_step(lab):
    old, new = await out_of_blocks(lab)
    first = await server_on(lab, old)
    plan = await the_plan(lab)
    *takeover, widen, _ = plan["steps"]
    *setting, wider = re.match(steps.WIDEN, widen).groups()

    # A rolling restart never gets past the node without a block.
    running_already, stuck = await flannel_on(lab, old), await flannel_on(lab, new)
    await lab.kubectl("rollout", "restart", *DAEMON)
    await lab.wait("delete", FLANNEL, f"pod/{stuck[0]}")
    await flannel_says(lab, new, "pod cidr not assigned")
    assert await flannel_on(lab, old) == running_already
    await lab.kubectl("rollout", "undo", *DAEMON)

    # With flannel as it was, the operator withholds the block. Given all the same, it is refused.
    for step in takeover:
        await steps.carry_out(lab, step)
    await lab.kubectl("apply", "-f", "-", stdin=plan["fix"])
    added = f"podrange/{yamltext.load_all(plan['fix'])[-1]['metadata']['name']}"
    await lab.wait("jsonpath={.status.conditions[0].reason}=OutsideFlannelNetwork", added)
    assert "podCIDR" not in (await lab.get("node", f"node{new}"))["spec"]
    override = {"spec": {"allowDespite": ["OutsideFlannelNetwork"]}}
    await lab.kubectl("patch", added, "--type=merge", "-p", json.dumps(override))
    await lab.wait("jsonpath={.spec.podCIDR}", f"node/node{new}")
    await restart_flannel(lab, new, "doesn't contain")

    # A flannel that still has the old network masquerades traffic to the new range.
    await steps.set_in_file(lab, *setting, wider)
    await restart_flannel(lab, new, "Running backend")
    second = await server_on(lab, new)
    assert await traffic.seen_as(lab, first.pod, second.ip) != first.ip
    await restart_flannel(lab, old, "Running backend")
    assert await traffic.seen_as(lab, first.pod, second.ip) == first.ip

    # kube-proxy in its default mode masquerades the new range's traffic to Services.
    assert await traffic.seen_as(lab, second.pod, first.ip) == second.ip
    assert await traffic.seen_as(lab, second.pod, first.service_ip) != second.ip

    # A network that is wide enough for a distant range cuts the pods off from other machines.
    serve_beside_the_nodes(lab)
    assert await traffic.seen_as(lab, first.pod, HUB) == address_of(old)
    await steps.set_in_file(lab, *setting, "10.0.0.0/8")
    await restart_flannel(lab, old, "Running backend")
    call = f"timeout 5 wget -qO- http://{HUB}/cgi-bin/me || echo no answer"
    assert await lab.sh(first.pod, call) == "no answer"


async def restart_flannel(lab, number, saying):
    await lab.kubectl("delete", "pod", FLANNEL, *await flannel_on(lab, number))
    await flannel_says(lab, number, saying)
