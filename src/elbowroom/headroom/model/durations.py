import re

from elbowroom.api.proportional import DURATION_PATTERN
from elbowroom.kube.errors import BadInput

MINUTE, HOUR, DAY = 60, 3600, 86400

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1, "ms": 0.001}
_TERM = re.compile(r"([0-9.]+)(ms|[smhd])")


def seconds(text: str) -> float:
    if not re.fullmatch(DURATION_PATTERN, text):
        raise BadInput(f"{text!r} is not a duration such as 90s, 10m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text))


def formatted(total: float) -> str:
    """Format a duration to the second, in the form that `seconds` reads."""
    rest, text = round(total), ""
    for unit in "dhms":
        number, rest = divmod(rest, int(_UNITS[unit]))
        text += f"{number}{unit}" if number else ""
    return text or "0s"
