"""What Elbowroom relies on in CloudStack, checked on the simulator or on a real endpoint.

docs/how-to/check-your-cloud.md says how to run these tests against your own cloud.
"""

import copy
import os
from pathlib import Path

import pytest

from elbowroom.cloudstack import transport
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.kube.errors import Failure
from elbowroom.sandbox.cloud import seed
from tests.cloudstack.contract.target import PREFIX, REQUIRED, SIMULATED, opened
from tests.support.cloud import AT_ONCE, KEY, SECRET, CloudBench

# A real cloud can take many minutes for one deploy.
_REAL_TIMEOUT_SECONDS = 3600
_REAL = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption(
        "--real-cloudstack", action="store_true", help="run against CLOUDSTACK_ENDPOINT"
    )


def pytest_configure(config):
    if not config.getoption("--real-cloudstack", False):
        return
    settings = {
        name.removeprefix(PREFIX).lower(): value.strip()
        for name, value in os.environ.items()
        if name.startswith(PREFIX)
    }
    if settings.get("confirm") != "yes":
        raise pytest.UsageError(
            "these tests deploy VMs and acquire public addresses at CLOUDSTACK_ENDPOINT, which may"
            f" cost money. Read docs/how-to/check-your-cloud.md, and set {PREFIX}CONFIRM=yes"
        )
    if missing := [PREFIX + name.upper() for name in REQUIRED if not settings.get(name)]:
        raise pytest.UsageError(f"set {', '.join(missing)}: see docs/how-to/check-your-cloud.md")
    ca_file = Path(settings["ca_file"]) if settings.get("ca_file") else None
    try:
        config.stash[_REAL] = transport.Account.from_environment(os.environ, ca_file), settings
    except Failure as error:
        raise pytest.UsageError(str(error)) from None


def pytest_collection_modifyitems(config, items):
    for item in items if _REAL in config.stash else ():
        item.add_marker(pytest.mark.timeout(_REAL_TIMEOUT_SECONDS))


@pytest.fixture
async def target(request):
    """The cloud under test. What a test makes through it is removed when the test ends."""
    if _REAL in request.config.stash:
        account, settings = request.config.stash[_REAL]
        async with (
            transport.connected(account) as send,
            opened(account, send, CloudStackClient(account, send), settings) as target,
        ):
            yield target
        return
    bench = CloudBench(_furnish)
    before = _live_records(bench)
    async with bench.served():
        account = transport.Account(bench.url, KEY, SECRET)
        cloud = CloudStackClient(account, bench.send, timings=AT_ONCE)
        async with opened(account, bench.send, cloud, SIMULATED, bench) as target:
            yield target
    assert _live_records(bench) == before, "the test changed or left something"


def _furnish(state):
    seed.populate(state)
    state.add("serviceoffering", name="too-large", cpunumber=999, memory=1024)
    seed.add_network(state, "new", "172.29.8.0/24").update(type="Isolated", state="Allocated")
    strict = seed.add_network(state, "no-conserve", "172.29.9.0/24", "203.0.113.11")
    strict["networkofferingconservemode"] = False


def _live_records(bench):
    """Without what CloudStack keeps until it expunges it."""
    tables = bench.state.tables
    destroyed = {vm["id"] for vm in bench.state.where("virtualmachine", state="Destroyed")}
    return {
        id: copy.deepcopy(record)
        for kind in tables.keys() - {"job"}
        for id, record in tables[kind].items()
        if destroyed.isdisjoint([id, record.get("virtualmachineid")])
        if record.get("state") != "Destroy"
    }
