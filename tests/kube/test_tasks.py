import asyncio
import threading

from elbowroom.kube import tasks


async def test_timed_work_shares_one_thread():
    both = await asyncio.gather(*(tasks.timed_in_thread(threading.get_ident) for _ in range(8)))
    [worker] = {thread for thread, _ in both}
    assert worker != threading.get_ident()
