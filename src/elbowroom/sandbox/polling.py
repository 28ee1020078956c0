import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from elbowroom.kube import errors
from elbowroom.sandbox.errors import SandboxError

T = TypeVar("T")


class TimedOut(SandboxError):
    pass


async def until(
    what: str,
    probe: Callable[[], Awaitable[T | None]],
    seconds: float = 60,
    every: float = 0.05,
    slowest: float = 0,
) -> T:
    """Return the probe's first true result. A starting server's API errors count as false.

    With `slowest`, a long wait polls ever less often, and leaves the CPU to what it waits for.
    """
    began = time.monotonic()
    while True:
        cause = ""
        try:
            if result := await probe():
                return result
        except (errors.ApiError, errors.OutcomeUnknown) as error:
            cause = f" ({error})"
        if (waited := time.monotonic() - began) > seconds:
            raise TimedOut(f"waited {seconds:g} s for {what}{cause}")
        await asyncio.sleep(max(every, min(waited / 5, slowest)))
