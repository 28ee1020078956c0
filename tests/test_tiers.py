import re
from pathlib import Path

import pytest

from elbowroom.sandbox.control_plane import ControlPlane
from tests.support import tiers
from tests.support.commands import assert_could_not_run, elbowroom

ROOT = Path(__file__).parents[1]


def test_ci_runs_every_tier_once():
    """But `node`, which does not fit its time."""
    makefile = (ROOT / "Makefile").read_text()
    for script in (".ci/run", ".github/workflows/ci.yaml"):
        targets = re.findall(r"make (test\S*)", (ROOT / script).read_text())
        recipes = [re.search(rf"^{x}:.*\n(\t.*\n)+", makefile, re.M)[0] for x in targets]
        selected = re.findall(r"--tier (\w+)", "".join(recipes))
        assert sorted([*selected, "node"]) == sorted(tiers.TIERS)


def test_a_fixture_that_needs_kubernetes_moves_a_test_out_of_fast(request, kube_bin):
    assert tiers.tier_of(request.node) == "api"


async def test_a_fast_test_cannot_start_a_control_plane(tmp_path):
    with pytest.raises(pytest.fail.Exception, match="a fast test starts no control plane"):
        await ControlPlane(tmp_path, tmp_path, tmp_path).start_api_server()


async def test_nor_can_its_child_process():
    assert_could_not_run(await elbowroom("demo"), "a fast test starts no control plane")
