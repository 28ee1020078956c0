"""When to let a busy watch fill up: waking for an event costs more than handling it."""

import math

_PAUSE_SECONDS = 0.02
_WINDOW_SECONDS = 0.25
# In one window: 100 a second.
_BUSY_LINES = 25
# A read this large may have left more behind.
_BACKLOG_BYTES = 192 * 1024


class WatchBatching:
    """A quiet stream is never held back, and neither is one that we have fallen behind on."""

    def __init__(self) -> None:
        self._window_ends = -math.inf
        self._lines = 0
        self._busy = False

    def pause_after(self, lines: int, size: int, now: float) -> float:
        if now > self._window_ends:
            self._busy = self._lines >= _BUSY_LINES and now < self._window_ends + _WINDOW_SECONDS
            self._window_ends, self._lines = now + _WINDOW_SECONDS, 0
        self._lines += lines
        return _PAUSE_SECONDS if self._busy and size < _BACKLOG_BYTES else 0
