import io
import math
import signal
import subprocess

import pytest
from rich.console import Console

from elbowroom.sandbox.demo import addresses, tour
from elbowroom.sandbox.demo.stage import Stage
from elbowroom.sandbox.processes import python_module
from tests.support.commands import elbowroom, processes_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e


async def test_the_addresses_chapter_holds(monkeypatch, capsys):
    # Tests share their cores, so they judge no speed.
    monkeypatch.setattr(addresses, "LIMIT_SECONDS", math.inf)
    assert await tour.play(["addresses"])
    assert "no free /24 in range-1, range-2: add a PodRange" in capsys.readouterr().out


async def test_the_disks_chapter_holds(kube_bin, tmp_path):
    result = await elbowroom("demo", "disks", env={"TMPDIR": str(tmp_path)})
    assert not list(tmp_path.iterdir())
    assert result.code == 0, result.out + result.err
    assert "all five run on n1" in result.out


async def test_the_runway_chapter_holds(kube_bin, tmp_path):
    result = await elbowroom("demo", "runway", env={"TMPDIR": str(tmp_path)})
    assert result.code == 0, result.out + result.err
    assert "db-0 runs on storage-" in result.out


async def test_a_failed_check_fails_the_demo(monkeypatch, capsys):
    async def with_a_spare_range(stage):
        quiet = Stage(stage.sandbox, stage.client, Console(file=io.StringIO()))
        await quiet.apply(addresses._range("spare", "192.168.0.0/24", 24))
        await addresses.play(stage)

    monkeypatch.setitem(tour.CHAPTERS, "addresses", with_a_spare_range)
    assert not await tour.play(["addresses"])
    assert "FAILED  32 nodes are Ready, 16 in each range" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("setup", "number"), [(":", signal.SIGINT), ("trap '' INT", signal.SIGTERM)]
)
async def test_a_signal_leaves_no_process_or_file(kube_bin, tmp_path, monkeypatch, setup, number):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = ["sh", "-c", f'{setup}; exec "$@"', "sh", *python_module("elbowroom", "demo")]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as demo:
        await eventually(lambda: list(tmp_path.glob("*/logs/operator.log")))
        demo.send_signal(number)
        assert b"Traceback" not in demo.stderr.read()
    assert (demo.returncode, processes_of(tmp_path), list(tmp_path.iterdir())) == (130, [], [])
