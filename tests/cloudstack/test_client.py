import json
import ssl

import pytest

from elbowroom.cloudstack import catalog, errors, signing, transport, vms
from elbowroom.cloudstack.changes import AddTags, CreateFirewall, CreateForward, Delete
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import Firewall, ServiceOffering, Vm, Zone
from elbowroom.kube.errors import BadInput, ConditionError, NotLeader
from elbowroom.sandbox import pki
from elbowroom.sandbox.cloud import seed
from tests.support.cloud import AT_ONCE, KEY, OFFICE, SECRET, CloudBench


@pytest.fixture
async def bench():
    async with CloudBench(seed.populate).served() as bench:
        account = transport.Account(bench.url, KEY, SECRET)
        async with transport.connected(account) as send:
            bench.cloud = CloudStackClient(account, send, timings=AT_ONCE)
            yield bench


def deploy_parameters(bench):
    wanted = {
        "zoneid": ("zone", "zone-1"),
        "networkids": ("network", "k8s"),
        "serviceofferingid": ("serviceoffering", "small"),
        "templateid": ("template", "ubuntu-k8s"),
    }
    return {name: bench.state.named(*each)["id"] for name, each in wanted.items()}


def answering(*replies, **options):
    remaining = iter(replies)

    async def send(form):
        return next(remaining)

    return CloudStackClient(
        transport.Account("http://127.0.0.1/", KEY, SECRET), send, timings=AT_ONCE, **options
    )


def test_the_signature_of_a_known_request():
    form = {"apiKey": "key", "command": "listZones", "name": "a~b c*", "response": "json"}
    assert signing.signature(form, "secret") == "V8nezoKVBEWMXlvF6PT/cXqKtNc="


async def test_any_text_survives_signing(bench):
    tags = {"a~b &=+%": "é 雪\n*'\""}
    await AddTags(Vm, "UserVm", bench.vm("gpu-box")["id"], tags).apply(bench.cloud)
    assert (await vms.named(bench.cloud, "gpu-box"))[0].tags == tags


@pytest.mark.parametrize("count", [6, 7, 20])
async def test_every_page_is_read_whatever_the_servers_limit(bench, count):
    bench.set(page_size=3)
    for port in range(1, count + 1):
        bench.firewall(port)
    rules = await bench.cloud.all(Firewall, ipaddressid=bench.ip()["id"])
    assert [rule.startport for rule in rules] == list(range(count, 0, -1))


async def test_throttling_is_waited_out_and_not_hammered(bench):
    bench.set(api_limit=2)
    sent = []
    handle = bench.simulator.handle
    bench.simulator.handle = lambda form: sent.append(form) or handle(form)
    assert [len(await bench.cloud.all(Zone)) for _ in range(3)] == [1, 1, 1]
    assert len(sent) <= 5


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (431, errors.BadParameter),
        (432, errors.Unsupported),
        (503, errors.Unavailable),
        (532, errors.LimitReached),
        (533, errors.NoCapacity),
        (537, errors.RuleConflict),
        (530, errors.CloudError),
    ],
)
@pytest.mark.parametrize("effect", ["refuse", "fail-job"])
async def test_errors_are_typed_and_keep_cloudstacks_words(bench, effect, code, kind):
    bench.fault("createFirewallRule", effect, code=code, text="its own words")
    with pytest.raises(errors.CloudError, match="its own words") as caught:
        await CreateFirewall.of(bench.ip()["id"], range(1, 2), [OFFICE], {}).apply(bench.cloud)
    assert (type(caught.value), bench.firewalls()) == (kind, [])


async def test_a_command_that_the_server_lacks_is_told_from_bad_keys(bench):
    with pytest.raises(errors.Unsupported, match=r"CloudStack 4\.22\.1\.0 does not offer"):
        await bench.cloud.read("listUnicorns")
    stranger = CloudStackClient(transport.Account(bench.url, KEY, "wrong"), bench.send)
    with pytest.raises(errors.BadCredentials, match="listZones: unable to verify"):
        await stranger.all(Zone)


@pytest.mark.parametrize("effect", ["lose-reply", "lose-request"])
async def test_a_lost_write_is_looked_up_and_made_once(bench, effect):
    seed.add_vm(bench.state, "n-10", bench.state.named("network", "k8s"))
    commands = [
        "deployVirtualMachine",
        "createPortForwardingRule",
        "createFirewallRule",
        "createTags",
        "deleteFirewallRule",
        "destroyVirtualMachine",
    ]
    faults = [bench.fault(command, effect) for command in commands]
    cloud, ip = bench.cloud, bench.ip()
    await vms.deploy(cloud, "n-1", deploy_parameters(bench))
    vm = bench.vm("n-1")
    await CreateForward(ip_id=ip["id"], network_id="", vm_id=vm["id"], port=22).apply(cloud)
    id = await CreateFirewall.of(ip["id"], range(22, 23), [OFFICE], {"a": "b"}).apply(cloud)
    assert (bench.forwards(), bench.firewalls()) == ([(22, "n-1")], [(22, 22, OFFICE)])
    await Delete(Firewall(id=id)).apply(cloud)
    await vms.destroy(cloud, vm["id"])
    assert (bench.vm_names("n-"), bench.firewalls()) == ({"n-10"}, [])
    assert bench.simulator.writes == dict.fromkeys(commands, 1)
    assert not any(fault.times for fault in faults)


async def test_a_job_outlasts_an_outage(bench):
    bench.fault("queryAsyncJobResult", "lose-request", times=30)
    await vms.deploy(bench.cloud, "n-1", deploy_parameters(bench))
    assert bench.vm("n-1")["state"] == "Running"


async def test_no_write_is_sent_or_repeated_once_the_lead_is_lost():
    checks = []

    def lead_for_one_attempt():
        checks.append(True)
        if len(checks) > 1:
            raise NotLeader("lost")

    cloud = answering((429, b"slow down"), before_write=lead_for_one_attempt)
    with pytest.raises(NotLeader):
        await Delete(Firewall(id="1")).apply(cloud)


async def test_a_failed_job_may_give_no_reason():
    cloud = answering((200, b'{"r": {"jobid": 7}}'), (200, b'{"r": {"jobstatus": 2}}'))
    with pytest.raises(errors.CloudError, match="gave no reason"):
        await cloud.write("createTags", {}, None)


async def test_a_page_that_is_not_cloudstacks_is_named():
    with pytest.raises(errors.NoReply, match=r"HTTP 404.*/client/api"):
        await answering(*[(404, b"<html>")] * 4).all(Zone)


async def test_an_error_does_not_repeat_the_user_data(bench):
    bench.fault("deployVirtualMachine", "refuse", text="bad value c2VjcmV0IHRva2Vu")
    with pytest.raises(errors.CloudError, match="bad value <userdata>"):
        await vms.deploy(
            bench.cloud, "n", deploy_parameters(bench) | {"userdata": "c2VjcmV0IHRva2Vu"}
        )


async def test_a_name_must_match_whole_and_once(bench):
    with pytest.raises(ConditionError, match=r"not found \(there are: large, medium, small\)$"):
        await catalog.find(bench.cloud, ServiceOffering, "med", "field")
    twin = bench.state.add("serviceoffering", name="small")
    with pytest.raises(ConditionError, match=f"several.*{twin['id']}"):
        await catalog.find(bench.cloud, ServiceOffering, "small", "field")
    assert (await catalog.find(bench.cloud, ServiceOffering, twin["id"], "field")).name == "small"


async def test_a_lookup_by_id_passes_on_any_other_refusal():
    refusal = {"errorcode": 431, "errortext": "Unable to use this zone"}
    cloud = answering(
        (200, b'{"listzonesresponse": {}}'),
        (431, json.dumps({"listzonesresponse": refusal}).encode()),
    )
    with pytest.raises(ConditionError, match=r"none\); CloudStack says: Unable to use this zone$"):
        await catalog.find(cloud, Zone, "z", "field")


async def test_tls_is_checked_against_the_given_authority(tmp_path):
    authority, stranger = pki.Authority(tmp_path, "ca"), pki.Authority(tmp_path, "stranger")
    pair, tls = authority.issue("cloud"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair.certificate, pair.key)
    windows = tmp_path / "windows.crt"
    text = "# Zürich\n" + authority.pair.certificate.read_text()
    windows.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))

    async def zones(ca_file):
        account = transport.Account.from_environment(bench.env, ca_file)
        async with transport.connected(account) as send:
            return len(await CloudStackClient(account, send).all(Zone))

    async with CloudBench().served(tls) as bench:
        assert await zones(authority.pair.certificate) == await zones(windows) == 1
        for ca_file in (None, stranger.pair.certificate):
            with pytest.raises(errors.UntrustedServer, match="certificate verify failed"):
                await zones(ca_file)
        with pytest.raises(BadInput, match="not a certificate in PEM"):
            await zones(pair.key)
