"""Parses cron schedules, and tells from the clock alone whether a window is open."""

import math
import zoneinfo
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

from cronsim import CronSim, CronSimError

from elbowroom.kube.errors import BadInput

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def cron(text: str) -> str:
    """Return the expression in five fields, or raise BadInput."""
    fields = _MACROS.get(text.strip(), text).split()
    if len(fields) != 5:
        raise BadInput(f"{text!r} is not five fields: minute, hour, day, month and weekday")
    # A CronJob takes ? for *.
    expression = " ".join("*" if field == "?" else field for field in fields)
    try:
        next(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)))
    except CronSimError as error:
        raise BadInput(f"{text!r}: {str(error).lower()}") from None
    except StopIteration:
        raise BadInput(f"{text!r} never fires") from None
    return expression


def zone(name: str) -> zoneinfo.ZoneInfo:
    if name not in _zone_names():
        raise BadInput(f"{name!r} is not a time zone such as Europe/Berlin")
    return zoneinfo.ZoneInfo(name)


@cache
def _zone_names() -> set[str]:
    # "localtime" would differ between the operator's host and the user's.
    return zoneinfo.available_timezones() - {"localtime"}


@dataclass(frozen=True)
class Window:
    cron: str
    zone: zoneinfo.ZoneInfo
    seconds: float

    def state(self, now: float, early: float = 0) -> tuple[bool, float]:
        """Return whether the window is open, and until when. It opens `early` seconds ahead."""
        since = now - self.seconds
        for start in CronSim(self.cron, datetime.fromtimestamp(since, self.zone)):
            # In the hour that the end of summer time repeats, the next local time can be past.
            if (opens := start.timestamp()) > since:
                is_open = opens - early <= now
                return is_open, (opens + self.seconds if is_open else opens - early)
        return False, math.inf
