"""Whether a window is open, from the clock alone."""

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
    """The expression in five fields."""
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
    # That one would differ between the operator's host and the user's.
    return zoneinfo.available_timezones() - {"localtime"}


@dataclass(frozen=True)
class Window:
    cron: str
    zone: zoneinfo.ZoneInfo
    seconds: float

    def state(self, now: float, early: float = 0) -> tuple[bool, float]:
        """Whether it is open, and until when that is certain. It opens `early` seconds ahead."""
        since = now - self.seconds
        for start in CronSim(self.cron, datetime.fromtimestamp(since, self.zone)):
            # In the hour that autumn repeats, the next time on the wall can be in the past.
            if (opens := start.timestamp()) > since:
                return (
                    (True, opens + self.seconds) if opens - early <= now else (False, opens - early)
                )
        return False, math.inf
