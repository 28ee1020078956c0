"""One short run with a fault of each kind. The cluster that it leaves then tests the checker."""

import asyncio
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.chaos import faults
from tests.chaos.plants import PLANTS
from tests.chaos.rig import Rig
from tests.chaos.run import Run

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def outcome(kube_bin, request):
    async def found(run):
        wrong, unsettled = await run.judge()
        return {*wrong, *unsettled}

    async def go(folder):
        async with Rig(kube_bin, folder).running() as rig:
            run = Run(rig, seed=1, say=print, gap_seconds=0.3)
            await run.survive(len(faults.KINDS))
            await run.save_last_look()
            rig.kill_the_product()
            caught = {}
            for act, *_ in () if run.report.violations else PLANTS:
                before = await found(run)
                await act(run)
                caught[act] = await found(run) - before
            return run, caught

    folder, failed = Path(tempfile.mkdtemp(prefix="elbowroom-chaos-")), request.session.testsfailed
    print(f"Logs are in {folder}, which stays if a test fails")
    yield asyncio.run(go(folder))
    if request.session.testsfailed == failed:
        shutil.rmtree(folder)


def test_nothing_is_lost_or_leaked_under_each_kind_of_fault(outcome):
    run, _ = outcome
    assert not run.report.violations
    assert run.report.faults.keys() == {kind.name for kind in faults.KINDS}
    assert run.report.counted.total()
    assert len(run.report.seconds_to_converge) == 1
    assert run.workload.storage.written
    moves = run.world.api["moves"]
    assert any(
        x.startswith("node-group-") and moves[x]["status"]["phase"] == "Succeeded" for x in moves
    )
    assert run.rig.cloud.writes["createPortForwardingRule"]


@pytest.mark.parametrize(("act", "kind", "words"), PLANTS, ids=[x[0].__name__ for x in PLANTS])
def test_the_checker_catches(outcome, act, kind, words):
    run, caught = outcome
    if run.report.violations:
        pytest.skip("no damage was planted, because the run itself found a violation")
    assert any(each.kind == kind and words in each.text for each in caught[act]), caught[act]
