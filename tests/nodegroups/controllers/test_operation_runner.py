import asyncio

from elbowroom.kube.errors import Failure
from elbowroom.nodegroups.controllers.operation_runner import OperationRunner
from elbowroom.nodegroups.providers.base import Step


async def test_a_failed_step_runs_again_only_once_its_wait_is_over():
    now, attempts, ended = 100.0, [], asyncio.Event()
    runner = OperationRunner(ended.set, lambda: now)

    async def fail(step):
        attempts.append(now)
        raise Failure("the cloud says no")

    def dispatch():
        ended.clear()
        return runner.dispatch([Step("deploy", "w-1")], runner.progress, fail)

    assert dispatch() is None
    await ended.wait()
    wait = dispatch()
    assert wait > 0 and not runner.progress.running
    now += wait + 0.001
    assert dispatch() is None
    await ended.wait()
    assert attempts == [100, now]
