import asyncio

from elbowroom.kube import controller, tasks
from tests.support.waiting import eventually


async def test_until_calm_waits_for_a_backlog_but_only_until_its_deadline():
    gate = asyncio.Event()

    async def reconcile(_):
        await gate.wait()

    busy = controller.Controller("test", reconcile)
    for number in range(100):
        busy.queue.add(str(number))
    async with tasks.background(busy.run()):
        patient = asyncio.create_task(controller.until_calm(0.01, 600))
        await controller.until_calm(0.01, 0.2)
        assert not patient.done()
        gate.set()
        await eventually(lambda: patient.done())
