"""The simulator, as the public `cs` client sees it."""

import asyncio
from datetime import timedelta

import cs
import pytest

from elbowroom.sandbox.cloud import seed
from tests.support.cloud import ANYWHERE, KEY, OFFICE, SECRET, CloudBench


@pytest.fixture(params=["get", "post"])
async def bench(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with CloudBench(seed.populate).served() as bench:

        async def call(command, client=None, **parameters):
            options = {"key": KEY, "secret": SECRET, "method": request.param, "poll_interval": 0.01}
            api = cs.CloudStack(bench.url, **options | (client or {}))
            try:
                return await asyncio.to_thread(
                    getattr(api, command), fetch_result=True, **parameters
                )
            except cs.CloudStackApiException as error:
                return error.error["errorcode"]

        bench.cs = call
        yield bench


async def test_a_vm_lives_and_dies(bench):
    async def id_of(command, name, **more):
        return (await bench.cs(command, name=name, fetch_list=True, **more))[0]["id"]

    deploy = {
        "name": "web",
        "zoneid": await id_of("listZones", "zone-1"),
        "networkids": [await id_of("listNetworks", "k8s")],
        "serviceofferingid": await id_of("listServiceOfferings", "small"),
        "templateid": await id_of("listTemplates", "ubuntu-k8s", templatefilter="executable"),
    }
    vm = (await bench.cs("deployVirtualMachine", **deploy))["virtualmachine"]
    assert (vm["state"], await bench.cs("deployVirtualMachine", **deploy)) == ("Running", 431)
    tags = [{"key": "a b", "value": "c"}]
    await bench.cs("createTags", resourcetype="UserVm", resourceids=[vm["id"]], tags=tags)
    assert (await bench.cs("listVirtualMachines", tags=tags))["count"] == 1
    rule = {"ipaddressid": bench.ip()["id"], "protocol": "tcp"}
    forward = rule | {"publicport": 80, "privateport": 80, "virtualmachineid": vm["id"]}
    made = await bench.cs("createPortForwardingRule", **forward)
    assert made["portforwardingrule"]["publicport"] == "80"
    assert await bench.cs("createPortForwardingRule", **forward, openfirewall=False) == 537
    await bench.cs("createFirewallRule", **rule, startport=80, cidrlist=OFFICE)
    assert bench.firewalls() == [(80, 80, ANYWHERE), (80, 80, OFFICE)]
    await bench.cs("simulateSettings", may_expunge=True)
    await bench.cs("destroyVirtualMachine", id=vm["id"], expunge=True)
    assert (bench.forwards(), bench.firewalls()) == ([], [(80, 80, OFFICE)])
    assert await bench.cs("listVirtualMachines", name="web") == {}


async def test_firewall_conflicts(bench):
    async def refused(ip=None, protocol="tcp", **more):
        ip = ip or bench.ip()
        reply = await bench.cs(
            "createFirewallRule", ipaddressid=ip["id"], protocol=protocol, **more
        )
        return reply if isinstance(reply, int) else None

    assert await refused(startport=10, endport=20, cidrlist="10.0.0.0/8,1.1.1.1/32") is None
    assert await refused(startport=20, cidrlist="1.1.1.1/32") == 537
    assert await refused(startport=20, cidrlist="10.1.0.0/16") is None
    assert await refused(protocol="udp", startport=20, cidrlist="10.0.0.0/8") is None
    assert [await refused(cidrlist="10.0.0.0/8") for _ in range(2)] == [None, 537]
    assert await refused(bench.ip("203.0.113.8"), startport=22) == 431


async def test_bad_requests_get_cloudstacks_codes(bench):
    assert await bench.cs("listZones", {"secret": "wrong"}) == 401
    assert await bench.cs("listZones", {"key": "wrong"}) == 401
    past = {"expires": "2001-01-01T00:00:00+0000", "signatureVersion": "3"}
    assert await bench.cs("listZones", **past) == 401
    assert (await bench.cs("listZones", {"expiration": timedelta(seconds=-1)}))["count"] == 1
    assert await bench.cs("listZones", pagesize=5) == 431
    assert await bench.cs("listZones", page=1, pagesize=501) == 431
    assert await bench.cs("listZones", id="nothing") == 431
    assert await bench.cs("listUnicorns") == 401


async def test_what_the_simulator_does_not_model_is_refused(bench):
    assert await bench.cs("listVirtualMachines", hypervisor="KVM") == 430
    assert await bench.cs("listTemplates", templatefilter="community") == 430
    assert await bench.cs("createTags", tags=[{"key": "a", "colour": "b"}]) == 430


async def test_faults_and_settings_can_be_set_from_outside(bench):
    await bench.cs("simulateFault", call="listZones", effect="refuse", code=533)
    assert await bench.cs("listZones") == 533
    assert (await bench.cs("listZones"))["count"] == 1
    await bench.cs("simulateSettings", page_size=2)
    listed = await bench.cs("listTemplates", templatefilter="all")
    assert (listed["count"], len(listed["template"])) == (4, 2)
    assert await bench.cs("simulateSettings", page_sice=2) == 431
