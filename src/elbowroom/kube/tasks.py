"""Runs coroutines concurrently, and leaves no task behind."""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_TURN_SECONDS = 0.005


async def first(*work: Coroutine[Any, Any, object]) -> None:
    """Run all until one ends, then cancel the rest. Its error is raised unwrapped."""
    running = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel(running)
    for task in done:
        _raise_if_cancelled(task)
        task.result()


def _raise_if_cancelled(task: asyncio.Task[Any]) -> None:
    """A task that awaits a cancelled future ends as cancelled, which would stop work in silence."""
    if task.cancelled():
        raise RuntimeError(f"{task.get_coro()} was cancelled from elsewhere")


async def _watch(task: asyncio.Task[Any]) -> None:
    await asyncio.wait([task])
    _raise_if_cancelled(task)


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Await `act` for each item, `at_once` at a time. Stop at the first error, and raise it."""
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
    """Makes its tasks share one short time slice in each round of the event loop.

    Long work with no I/O would otherwise starve the Lease renewal and the HTTP server. The `start`
    benchmark measures such stalls.
    """

    def __init__(self) -> None:
        self._ends: float | None = None

    async def wait(self) -> None:
        while self._ends is not None and time.monotonic() > self._ends:
            await asyncio.sleep(0)
        if self._ends is None:
            self._ends = time.monotonic() + _TURN_SECONDS
            asyncio.get_running_loop().call_soon(self._reset)

    def _reset(self) -> None:
        self._ends = None


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, pausing as `LoopYielder` does. Each is taken from `items` after a pause."""
    turn_ends = time.monotonic() + _TURN_SECONDS
    for item in items:
        yield item
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + _TURN_SECONDS


@contextlib.asynccontextmanager
async def background(work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run `work` beside the block. If `work` fails, cancel the block and raise the error."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work)
            watcher = group.create_task(_watch(task))
            yield
            watcher.cancel()
            task.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


@contextlib.contextmanager
def stop_signal() -> Iterator[asyncio.Event]:
    """Yield an event that SIGTERM and SIGINT set."""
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
