"""Reads a busy watch in batches, for the `churn` benchmark: waking costs more than an event."""

import math

_PAUSE_SECONDS = 0.02
_WINDOW_SECONDS = 0.25
# Per window, which makes 100 events a second.
_BUSY_LINES = 25
# A read this large may have left more data in the socket.
_BACKLOG_BYTES = 192 * 1024


class WatchBatching:
    """Chooses the pause after a read. A quiet watch gets none, and nor does one with a backlog."""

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
