import asyncio

import pytest

from elbowroom.kube import tasks


async def awaits_what_another_has_cancelled():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


async def test_a_cancellation_from_elsewhere_is_an_error_and_not_a_silent_end():
    with pytest.raises(RuntimeError, match="cancelled"):
        await tasks.first(awaits_what_another_has_cancelled(), asyncio.Event().wait())
    with pytest.raises(RuntimeError, match="cancelled"):
        async with tasks.background(awaits_what_another_has_cancelled()):
            await asyncio.Event().wait()
