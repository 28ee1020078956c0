import bisect
import math
from collections.abc import Mapping

from elbowroom.headroom.model.lead_time import LONGEST_LEAD


class RequestIncrease:
    """How far requests stand above their lowest point since some moment, in placeholders."""

    def __init__(self, unit: Mapping[str, int]) -> None:
        self._unit = unit
        self._present: dict[str, int] = {}
        self._since = -math.inf
        # By resource, when each earlier amount ended, and the amount. Both rise along the list.
        self._lows: dict[str, list[tuple[float, int]]] = {}
        self.restart({})

    def restart(self, requests: Mapping[str, int]) -> None:
        """Forget the past, after a change that was no new demand, such as a relabelled node."""
        self._present = {name: requests.get(name, 0) for name in self._unit}
        self._lows = {name: [] for name in self._unit}
        self._since = -math.inf

    def observe(self, now: float, requests: Mapping[str, int]) -> None:
        for name, lows in self._lows.items():
            if now > self._since:
                while lows and lows[-1][1] >= self._present[name]:
                    lows.pop()
                lows.append((now, self._present[name]))
                if lows[0][0] < now - 3 * LONGEST_LEAD:
                    del lows[: bisect.bisect(lows, (now - 2 * LONGEST_LEAD,))]
            self._present[name] = requests.get(name, 0)
        self._since = max(self._since, now)

    def since(self, moment: float) -> float:
        largest = 0.0
        for name, lows in self._lows.items():
            first = bisect.bisect(lows, (moment, math.inf))
            if first < len(lows):
                largest = max(largest, (self._present[name] - lows[first][1]) / self._unit[name])
        return largest
