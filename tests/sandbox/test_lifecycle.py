import asyncio
import signal
import stat
import subprocess

import psutil
import pytest

from elbowroom.sandbox.processes import python_module
from tests.support.commands import assert_could_not_run, elbowroom, processes_of, run
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e


@pytest.fixture
async def folders(kube_bin, tmp_path):
    made = [tmp_path / "it's a box", tmp_path / "second"]
    yield made
    for folder in made:
        await elbowroom("sandbox", "down", "--dir", folder)


async def in_shell(folder, script):
    return await run("sh", "-ec", f'. "$1/env"; {script}', "sh", folder)


async def test_two_sandboxes_run_at_once_and_leave_nothing(folders):
    first, second = folders
    first.mkdir()
    (first / "notes.txt").write_text("mine")
    started = await asyncio.gather(*(elbowroom("sandbox", "up", "--dir", x) for x in folders))
    assert [each.code for each in started] == [0, 0], started
    assert_could_not_run(await elbowroom("sandbox", "up", "--dir", first), "already")

    added = await elbowroom(
        "sandbox", "add-nodes", "2", "--dir", first, "--cpu", "8", "--label", "a=b"
    )
    assert added.out.split() == ["node/n1", "node/n2"]
    cpus = "kubectl get nodes -l a=b -o jsonpath='{.items[*].status.allocatable.cpu}'"
    assert [(await in_shell(folder, cpus)).out for folder in folders] == ["8 8", ""]

    ours = [x for x in second.rglob("*") if not x.is_symlink()]
    assert not [x for x in [second, *ours] if stat.S_IMODE(x.stat().st_mode) & 0o077]
    sockets = [x for process in processes_of(second) for x in process.net_connections()]
    assert {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    [daemon] = [x for x in processes_of(second) if "elbowroom.sandbox.daemon" in x.cmdline()]
    daemon.kill()
    await eventually(lambda: not processes_of(second))
    for folder in folders:
        assert (await elbowroom("sandbox", "down", "--dir", folder)).code == 0
        assert not processes_of(folder)
    assert [x.name for x in first.iterdir()] == ["notes.txt"]
    assert not second.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_an_interrupted_start_leaves_no_process(folders, number):
    folder = folders[0]
    with subprocess.Popen(python_module("elbowroom", "sandbox", "up", "--dir", folder)) as up:
        await eventually((folder / "logs" / "kube-apiserver.log").exists, "the API server's log")
        up.send_signal(number)
    await eventually(lambda: not processes_of(folder))


async def test_someone_elses_files_are_never_touched(folders):
    folder = folders[0]
    folder.mkdir()
    (folder / "kubeconfig").write_text("production")
    result = await elbowroom("sandbox", "up", "--dir", folder)
    assert (result.code, "is not a sandbox's" in result.err) == (2, True)
    assert (await elbowroom("sandbox", "down", "--dir", folder)).code == 0
    assert_could_not_run(
        await elbowroom("sandbox", "add-nodes", "1", "--dir", folder), "no sandbox"
    )
    assert (folder / "kubeconfig").read_text() == "production"


async def test_a_folder_that_lacks_a_program_is_named(tmp_path):
    result = await elbowroom(
        "demo", env={"ELBOWROOM_KUBE_BIN": str(tmp_path), "ELBOWROOM_KUBERNETES": ""}
    )
    assert_could_not_run(result, "ELBOWROOM_KUBE_BIN", "etcd")
