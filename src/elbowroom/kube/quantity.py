"""Kubernetes quantities, computed exactly and rounded up as the API server does.

Kubernetes defines a quantity to be capped at 2**63 - 1, yet the API server stores larger ones, on
which Go's integers overflow: the scheduler reads 1e1002 as 0. Here each is read as the cap.
"""

import math
import re
from fractions import Fraction
from functools import lru_cache

from elbowroom.kube import intern
from elbowroom.kube.errors import BadInput

# The server sends text; a manifest may hold a bare number.
Quantity = str | int | float

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)}
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"([+-]?)(?=\.?[0-9])([0-9]*+)(?:\.([0-9]*+))?"
    r"(?:[eE]([+-]?)(?=[0-9])0*+([0-9]{0,19})|([KMGTPE]i|[numkMGTPE]?))"
)
MAX = 2**63 - 1
GIB = 2**30
_NANO = 10**9
# Further digits, or a power of ten beyond this, change nothing once it is rounded and capped.
_MAX_DIGITS = 128


@intern.cleared_after_large_values
@lru_cache(maxsize=4096)
def parse(quantity: Quantity) -> Fraction:
    text = str(quantity)
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise BadInput(f"{quantity!r:.80} is not a quantity such as 500m, 2 or 16Gi")
    intern.count_if_large(len(text))
    sign, whole, decimals, exponent_sign, exponent, suffix = match.groups("")
    # Kubernetes keeps the low 32 bits of an exponent.
    power = (int(f"{exponent_sign}0{exponent}") + 2**31) % 2**32 - 2**31
    number = _decimal(whole + decimals, power + _EXPONENTS.get(suffix, 0) - len(decimals))
    amount = min(Fraction(MAX), Fraction(math.ceil(number * _BINARY.get(suffix, 1) * _NANO), _NANO))
    return -amount if sign == "-" else amount


def _decimal(digits: str, power: int) -> Fraction:
    """Return the digits times 10**power, in a time that does not grow with the power."""
    digits = digits.lstrip("0")
    kept, rest = digits[:_MAX_DIGITS], digits[_MAX_DIGITS:]
    number = Fraction(int(kept or 0)) + (Fraction(1, 2) if rest.strip("0") else 0)
    return number * Fraction(10) ** max(-2 * _MAX_DIGITS, min(power + len(rest), _MAX_DIGITS))


def _away_from_zero(amount: Fraction) -> int:
    return math.ceil(amount) if amount >= 0 else math.floor(amount)


@intern.cleared_after_large_values
@lru_cache(maxsize=4096)
def value(quantity: Quantity) -> int:
    """Return the quantity in whole units, such as bytes, rounded up."""
    return _away_from_zero(parse(quantity))


def whole_gib(size: Quantity) -> int:
    return -(-value(size) // GIB)


@intern.cleared_after_large_values
@lru_cache(maxsize=4096)
def milli(quantity: Quantity) -> int:
    """Return the quantity in thousandths, such as millicores, rounded up."""
    return _away_from_zero(parse(quantity) * 1000)


def in_scheduler_units(resource: str, amount: Fraction) -> int:
    """Return millicores for CPU, and whole units for every other resource."""
    return _away_from_zero(amount * 1000 if resource == "cpu" else amount)


def for_scheduler(resource: str, quantity: Quantity) -> int:
    return milli(quantity) if resource == "cpu" else value(quantity)


def binary(amount: int) -> str:
    """Format the exact amount in the largest binary unit that divides it: 1536Mi."""
    units = (each for each in reversed(_BINARY.items()) if amount and amount % each[1] == 0)
    suffix, unit = next(units, ("", 1))
    return f"{amount // unit}{suffix}"
