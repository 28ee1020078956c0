from collections import deque


class StabilizationWindow:
    """The largest count of the last `seconds`: it rises at once and falls late."""

    def __init__(self, seconds: float, count: int = 0, until: float | None = None) -> None:
        """Resume from `count`, which was already due to fall if `until` is given."""
        self._seconds = seconds
        self._latest = count if until is None else 0
        # Earlier counts and when each lapses, the largest first.
        self._earlier = deque([] if until is None else [(count, until)])

    def settle(self, count: int, now: float) -> int:
        if count < self._latest:
            self._earlier.append((self._latest, now + self._seconds))
        self._latest = count
        while self._earlier and self._earlier[-1][0] <= count:
            self._earlier.pop()
        while self._earlier and self._earlier[0][1] <= now:
            self._earlier.popleft()
        return self._earlier[0][0] if self._earlier else count

    @property
    def falls_at(self) -> float | None:
        return self._earlier[0][1] if self._earlier else None
