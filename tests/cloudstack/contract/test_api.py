"""Signing, errors, paging, jobs and the look-ups by name."""

import dataclasses
import re
import uuid
from datetime import timedelta

import pytest

from elbowroom.cloudstack import catalog, client, errors
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import (
    AffinityGroup,
    Network,
    ServiceOffering,
    Template,
    Vm,
    Zone,
)


async def test_the_capabilities_give_the_version_and_the_expunge_settings(target):
    capability = (await target.cloud.read("listCapabilities"))["capability"]
    assert re.match(r"\d+\.\d+", capability["cloudstackversion"])
    for name in ("allowuserexpungerecovervm", "allowuserexpungerecovervolume"):
        assert isinstance(capability[name], bool)


async def test_a_wrong_secret_is_401(target):
    stranger = CloudStackClient(dataclasses.replace(target.account, secret="wrong"), target.send)
    with pytest.raises(errors.BadCredentials, match="unable to verify user credentials"):
        await stranger.all(Zone)


async def test_an_expired_signature_is_401(target, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(errors.BadCredentials):
        patch.setattr(client, "_SIGNATURE_LIFE", timedelta(hours=-1))
        await target.cloud.all(Zone)


async def test_a_command_that_the_server_lacks_is_401_too(target):
    with pytest.raises(errors.Unsupported) as caught:
        await target.cloud.read("listUnicorns")
    assert caught.value.code == 401


async def test_a_command_that_the_role_lacks_is_432(target):
    if not target.is_real:
        target.simulator("").set(denied_commands="listHosts")
    try:
        await target.cloud.read("listHosts")
    except errors.Unsupported as error:
        assert error.code == 432
    else:
        pytest.skip("the account is an administrator")


async def test_any_text_survives_signing(target):
    assert await target.cloud.all(Vm, keyword="a~b &=+%*'\" é雪") == []


async def test_an_id_that_nothing_has_is_431(target):
    for id in (uuid.uuid4(), "no-uuid"):
        with pytest.raises(errors.BadParameter):
            await target.cloud.all(Vm, id=id)


async def test_too_large_a_page_is_431_and_names_the_page_size(target):
    with pytest.raises(errors.BadParameter, match=r"(?i)page size"):
        await target.cloud.read("listZones", page=1, pagesize=10**6)


async def test_pages_hold_each_item_once_and_count_them_all(target):
    everything = await target.cloud.read("listServiceOfferings")
    ids = [each["id"] for each in everything["serviceoffering"]][:3]
    pages = [
        await target.cloud.read("listServiceOfferings", page=page, pagesize=1)
        for page in range(1, len(ids) + 1)
    ]
    assert [each["id"] for page in pages for each in page["serviceoffering"]] == ids
    assert {page["count"] for page in pages} == {everything["count"]}


async def test_an_offering_gives_its_cpus_and_memory(target):
    offering = await target.find(ServiceOffering, "service_offering")
    assert offering.cpunumber >= 1
    assert 128 <= offering.memory < 2**24, "not in MiB"


async def test_a_network_gives_its_type_cidr_and_zone(target):
    network = await target.network()
    assert (network.behind_nat, network.vpcid, network.zoneid) == (True, "", target.zone.id)
    assert re.fullmatch(r"[\d.]+/\d+", network.cidr)
    reply = await target.cloud.read(
        "listNetworks", id=network.id, projectid=target.cloud.project_id
    )
    assert reply["network"][0]["canusefordeploy"] is True


@pytest.mark.parametrize(("kind", "setting"), [(Network, "network"), (Zone, "zone")])
async def test_name_matches_a_whole_name_and_keyword_a_part(target, kind, setting):
    found = await catalog.find(target.cloud, kind, target.setting(setting), setting)
    for filters, listed in (
        ({"name": found.name}, True),
        ({"name": found.name[:-1]}, False),
        ({"keyword": found.name[:-1]}, True),
    ):
        assert (found.id in [x.id for x in await target.cloud.all(kind, **filters)]) == listed


async def test_a_shared_template_is_not_among_the_executable_ones(target):
    name = target.setting("shared_template")
    template = await catalog.template(target.cloud, target.zone.id, name, "template")
    own = await target.cloud.all(Template, zoneid=target.zone.id, templatefilter="executable")
    assert template.id not in [each.id for each in own]
    assert (await target.vm(template="shared_template")).state == "Running"


async def test_a_deploy_takes_a_key_pair_an_affinity_group_and_user_data(target):
    group = await catalog.find(target.cloud, AffinityGroup, target.setting("affinity_group"), "")
    key_pair = target.setting("key_pair")
    # More than a GET may carry.
    user_data = "IyEvYmluL3NoCiMg" + "eHh4" * 4000
    vm = await target.vm(affinitygroupids=[group.id], keypair=key_pair, userdata=user_data)
    reply = await target.cloud.read(
        "listVirtualMachines", id=vm.id, projectid=target.cloud.project_id
    )
    [shown] = reply["virtualmachine"]
    assert ([x["id"] for x in shown["affinitygroup"]], shown["keypairs"]) == ([group.id], key_pair)


async def test_a_server_in_maintenance_answers_reads_and_refuses_jobs_with_503(target):
    """ApiServer.queueCommand in CloudStack's source."""
    bench = target.simulator("only an administrator can start maintenance")
    parameters = await target.deploy_parameters()
    bench.set(maintenance=True)
    assert await target.cloud.all(Zone)
    refusal = await target.refusal("deployVirtualMachine", **parameters)
    assert (type(refusal), refusal.code) == (errors.Unavailable, 503)
