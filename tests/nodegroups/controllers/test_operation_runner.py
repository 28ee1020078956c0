import asyncio

from elbowroom.kube.errors import Failure
from elbowroom.nodegroups.controllers.operation_runner import OperationRunner
from elbowroom.nodegroups.model.state import Step


async def test_a_failed_step_runs_again_only_once_its_wait_is_over():
    now, attempts, ended = 100.0, [], asyncio.Event()
    errands = OperationRunner(ended.set, lambda: now)

    async def fail():
        attempts.append(now)
        raise Failure("the cloud says no")

    def dispatch():
        ended.clear()
        return errands.dispatch([Step("deploy", "w-1", run=fail)], errands.progress)

    assert dispatch() is None
    await ended.wait()
    wait = dispatch()
    assert wait > 0 and not errands.progress.running
    now += wait + 0.001
    assert dispatch() is None
    await ended.wait()
    assert attempts == [100, now]
