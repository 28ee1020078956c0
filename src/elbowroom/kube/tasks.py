"""Ways to run coroutines together that leave no task behind."""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_TURN_SECONDS = 0.005


async def first(*work: Coroutine[Any, Any, object]) -> None:
    """Runs all until one ends, then cancels the rest. That one's error is raised as it is."""
    running = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel(running)
    for task in done:
        task.result()


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Stops at the first error, and raises it as it is."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await act(item)

    running = [asyncio.create_task(work()) for _ in range(at_once)]
    try:
        await asyncio.gather(*running)
    finally:
        await cancel(running)


async def timed_in_thread(work: Callable[[], T]) -> tuple[T, float]:
    """Run `work` in a thread. Return its result and its CPU seconds, to size a pause by."""

    def timed() -> tuple[T, float]:
        began = time.thread_time()
        return work(), time.thread_time() - began

    return await asyncio.to_thread(timed)


class LoopYielder:
    """Long work with no I/O would starve the Lease renewal and the HTTP server.

    The tasks that wait here between their steps have one short turn together in each round of
    the event loop.
    """

    def __init__(self) -> None:
        self._ends: float | None = None

    async def wait(self) -> None:
        while self._ends is not None and time.monotonic() > self._ends:
            await asyncio.sleep(0)
        if self._ends is None:
            self._ends = time.monotonic() + _TURN_SECONDS
            asyncio.get_running_loop().call_soon(self._forget)

    def _forget(self) -> None:
        self._ends = None


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """As `LoopYielder`, for one pass. Each item is taken from `items` after any pause."""
    turn_ends = time.monotonic() + _TURN_SECONDS
    for item in items:
        yield item
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + _TURN_SECONDS


@contextlib.asynccontextmanager
async def background(work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Runs `work` beside the block. If it fails, the block is cancelled and its error raised."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work)
            yield
            task.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


@contextlib.contextmanager
def stop_signal() -> Iterator[asyncio.Event]:
    """An event that SIGTERM and SIGINT set."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    try:
        yield stop
    finally:
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.remove_signal_handler(number)


async def cancel(running: list[asyncio.Task[Any]]) -> None:
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)
