import json

import pytest

from elbowroom.cloudstack.errors import CloudError
from tests.support import commands
from tests.support.cks import SERVER, CksBench
from tests.support.cloud import OFFICE
from tests.support.commands import assert_could_not_run

pytestmark = pytest.mark.e2e


@pytest.fixture
async def bench():
    async with CksBench(workers=2).served() as bench:
        bench.cks = lambda *words, **env: commands.elbowroom("cks", *words, env=bench.env | env)
        yield bench


async def test_audit_shows_the_fault_and_repair_asks_for_sources(bench):
    assert (await bench.cks("audit", "prod")).code == 0
    assert (await bench.cks("remove-node", "prod", "ext-1", "--yes")).code == 0
    bench.fault("scaleKubernetesCluster", "fail-midway")
    with pytest.raises(CloudError):
        await bench.stock_scale(3)
    result = await bench.cks("audit", "prod", "-o", "json")
    assert (result.code, json.loads(result.out)["ports"][0]) == (
        1,
        {
            "port": 2222,
            "expected": bench.names("control")[0],
            "actual": [],
            "sources": [],
            "faults": ["not forwarded", "firewall closed"],
        },
    )
    assert_could_not_run(await bench.cks("repair", "prod"), "--source-cidr")
    repair = ("repair", "prod", "--source-cidr", OFFICE, "--management-cidr", SERVER)
    assert (await bench.cks(*repair)).code == 0
    bench.assert_right(OFFICE)


async def test_a_dry_run_prints_the_calls_and_destruction_needs_a_yes(bench):
    victim = bench.names("worker")[-1]
    result = await bench.cks("scale", "prod", "--workers", "1", "--dry-run")
    assert [line.split()[0] for line in result.out.splitlines()] == [
        "createTags",
        "deleteFirewallRule",
        "deletePortForwardingRule",
        "scaleKubernetesCluster",
        "#",
        "deleteTags",
    ]
    assert f"nodeids={bench.vm(victim)['id']}" in result.out
    assert_could_not_run(await bench.cks("scale", "prod", "--workers", "1"), victim, "--yes")
    assert not bench.simulator.writes
    assert (await bench.cks("scale", "prod", "--remove", victim, "--yes")).code == 0
    assert victim not in bench.vm_names()
    bench.assert_right()


async def test_repair_leaves_alert_and_prints_what_an_administrator_can_do(bench):
    [stray] = await bench.fail_scale_up()
    planned = await bench.cks("repair", "prod", "--dry-run")
    assert planned.out.splitlines()[-1] == f"startKubernetesCluster id={bench.cluster['id']}"
    result = await bench.cks("repair", "prod", "--yes")
    assert (result.code, bench.scan()) == (0, "Running")
    assert f"uuid IN ('{bench.vm(stray)['id']}'));" in result.out
    refused = await bench.cks("repair", "prod", "--remove-strays", "--yes")
    assert refused.code == 2 and "nodes could not be read" in refused.err
    assert "DELETE FROM" in refused.err and stray in bench.names("worker")


async def test_the_management_servers_address_is_asked_for(bench):
    bench.narrow(OFFICE)
    scale = ("scale", "prod", "--workers", "1", "--yes")
    assert_could_not_run(await bench.cks(*scale), "management server", "--management-cidr")
    assert not bench.simulator.writes
    assert (await bench.cks(*scale, "--management-cidr", SERVER)).code == 0
    bench.assert_right(OFFICE)


async def test_add_node_warns_of_the_reboot(bench):
    bench.spare("new")
    refused = await bench.cks("add-node", "prod", "new")
    assert (refused.code, bench.vm("new")["_boots"]) == (2, 1)
    result = await bench.cks("add-node", "prod", "new", "--yes")
    assert result.code == 0 and "CKS will reboot new and replace its user data" in result.err
    assert bench.forwards()[-1] == (2226, "new")


async def test_set_aside_is_offered_and_works(bench):
    rule = bench.forward(8022, bench.vm("ext-1"))
    scale = ("scale", "prod", "--workers", "3")
    assert_could_not_run(await bench.cks(*scale), rule["id"], "--set-aside")
    assert (await bench.cks(*scale, "--set-aside")).code == 0
    bench.assert_right(forwards=[(8022, "ext-1")])


async def test_rules_from_the_etcd_start_port_up_are_not_ckss(bench):
    bench.forward(2230, bench.vm("ext-1"))
    assert (await bench.cks("audit", "prod")).code == 1
    assert (await bench.cks("audit", "prod", "--etcd-start-port", "2230")).code == 0


@pytest.mark.parametrize(
    ("words", "env", "cause"),
    [
        ("scale prod --remove ext-1 --yes", {}, "cks remove-node prod ext-1"),
        ("scale prod", {}, "either --workers or --remove"),
        ("scale prod --remove nobody", {}, "no node 'nobody'"),
        ("repair prod --source-cidr 10.0.0.1/8", {}, "host bits"),
        ("repair prod --management-cidr here", {}, "--management-cidr"),
        ("audit pro", {}, "there are: prod"),
        ("audit prod", {"CLOUDSTACK_SECRET": "wrong"}, "unable to verify user credentials"),
        ("audit prod", {"CLOUDSTACK_KEY": ""}, "set CLOUDSTACK_KEY"),
        ("audit prod", {"CLOUDSTACK_ENDPOINT": "no-scheme"}, "must be a URL"),
    ],
)
async def test_what_cannot_run_is_named_and_changes_nothing(bench, words, env, cause):
    assert_could_not_run(await bench.cks(*words.split(), **env), cause)
    assert not bench.simulator.writes
