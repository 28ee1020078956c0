"""cilium-operator hands out blocks until it refuses. The count must be the one predicted."""

import sys
from pathlib import Path

import pytest

from tests.support import commands, peers

pytestmark = [pytest.mark.root, pytest.mark.peer("cilium-operator")]


@pytest.mark.parametrize("mode", ["cluster-pool", "multi-pool"])
async def test_the_operator_allocates_as_predicted_and_goes_on_after_the_fix(
    mode, kube_bin, tmp_path
):
    # The operator listens on fixed ports, so it and its API server get a network of their own.
    private = ("unshare", "--net", "--pid", "--kill-child", "--mount-proc")
    module = (sys.executable, "-m", "tests.ipam.cilium.with_operator")
    env = {"PYTHONPATH": str(Path(__file__).parents[3])}
    arguments = (mode, kube_bin, peers.program("cilium-operator"), tmp_path)
    result = await commands.run(*private, *module, *arguments, env=env)
    assert (result.code, result.out) == (0, "as predicted\n"), result.err
