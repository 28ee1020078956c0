"""Kubernetes quantities, computed exactly and rounded up as the API server does."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from elbowroom.kube.errors import BadInput

# The server sends text; a manifest may hold a bare number.
Quantity = str | int | float

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_FORM = re.compile(
    r"([+-]?(?:[0-9]{1,64}(?:\.[0-9]{0,64})?|\.[0-9]{1,64}))"
    r"(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]?))"
)
_INT64_MAX = 2**63 - 1
GIB = 2**30


@lru_cache(maxsize=4096)
def parse(quantity: Quantity) -> Fraction:
    match = _FORM.fullmatch(str(quantity).strip())
    if not match:
        raise BadInput(f"{quantity!r} is not a quantity such as 500m, 2 or 16Gi")
    number, exponent, suffix = Fraction(match[1]), match[2], match[3]
    if suffix in _BINARY:
        return max(-Fraction(_INT64_MAX), min(Fraction(_INT64_MAX), number * _BINARY[suffix]))
    return number * Fraction(10) ** (int(exponent) if exponent else _EXPONENTS[suffix])


def _away_from_zero(amount: Fraction) -> int:
    return math.ceil(amount) if amount >= 0 else math.floor(amount)


@lru_cache(maxsize=4096)
def value(quantity: Quantity) -> int:
    """Whole units, such as bytes."""
    return _away_from_zero(parse(quantity))


def whole_gib(size: Quantity) -> int:
    return -(-value(size) // GIB)


@lru_cache(maxsize=4096)
def milli(quantity: Quantity) -> int:
    """Thousandths, such as millicores."""
    return _away_from_zero(parse(quantity) * 1000)


def in_scheduler_units(resource: str, amount: Fraction) -> int:
    """Millicores for CPU, whole units for every other resource."""
    return _away_from_zero(amount * 1000 if resource == "cpu" else amount)


def for_scheduler(resource: str, quantity: Quantity) -> int:
    return milli(quantity) if resource == "cpu" else value(quantity)


def binary(amount: int) -> str:
    """The exact amount, in the largest binary unit that divides it: 1536Mi."""
    units = (each for each in reversed(_BINARY.items()) if amount and amount % each[1] == 0)
    suffix, unit = next(units, ("", 1))
    return f"{amount // unit}{suffix}"
