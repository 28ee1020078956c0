"""One term of leadership, and the gate that stops its writes when the term ends."""

import asyncio
import contextlib
import enum
import math
import time
from collections.abc import Iterator

from elbowroom.kube import errors


def elapsed() -> float:
    """Read a monotonic clock that also runs during suspend, if the system has one."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Handover(enum.Enum):
    """What is known of the last leader's writes."""

    CLEAN = "clean"  # Every write was answered.
    UNCLEAN = "unclean"  # A write may still land: a Lease does not fence.
    UNKNOWN = "unknown"  # There was no Lease to tell.


class Term:
    def __init__(self, handover: Handover, deadline: float = math.inf) -> None:
        self.handover = handover
        # No write starts after this moment on the `elapsed` clock.
        self.deadline = deadline
        # Set by whoever has made sure that no write of an earlier leader can land.
        self.fenced = handover is Handover.CLEAN
        self._closed = False
        self._lost_a_reply = False
        self._in_flight = 0
        self._no_writes = asyncio.Event()
        self._no_writes.set()

    @property
    def active(self) -> bool:
        return not self._closed and elapsed() < self.deadline

    @property
    def settled(self) -> bool:
        """Whether no write of this term, or an earlier one, can still land."""
        return self.fenced and not self._lost_a_reply and not self._in_flight

    @contextlib.contextmanager
    def gate(self) -> Iterator[None]:
        if not self.active:
            raise errors.NotLeader("this process no longer leads")
        self._in_flight += 1
        self._no_writes.clear()
        try:
            yield
        except (errors.OutcomeUnknown, asyncio.CancelledError):
            self._lost_a_reply = True
            raise
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._no_writes.set()

    def end(self) -> None:
        """Start no more writes."""
        self._closed = True

    async def close(self, grace_seconds: float = 0) -> None:
        """Start no more writes, and wait up to `grace_seconds` for those in flight."""
        self.end()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                await self._no_writes.wait()
