"""Formats counts, lists and sizes for messages."""

import difflib
import re
from collections.abc import Iterable, Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def size(amount: int) -> str:
    """Format bytes in the largest binary unit, rounded down to two decimals: 17.99Gi."""
    power = min(max(amount.bit_length() - 1, 0) // 10, 6)
    whole, hundredths = divmod(amount * 100 >> 10 * power, 100)
    number = f"{whole}.{hundredths:02}".rstrip("0").rstrip(".")
    return number + ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")[power]


def number(amount: int) -> str:
    """Format a count. One that is too long to read, as in an IPv6 range, looks like 1.8e19."""
    return f"{amount:,}" if amount < 10**10 else f"{amount:.1e}".replace("e+", "e")


def cores(millicores: int) -> str:
    """Format millicores as cores, to about three significant figures: 0.25, 12.5, 1,200."""
    decimals = 3 if millicores < 1000 else 2 if millicores < 100_000 else 0
    text = f"{millicores / 1000:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float) -> str:
    """Format a share as a percentage. Only 1 gives 100%, and only 0 gives 0%."""
    return f"{round(share * 100) if share in (0, 1) else min(max(round(share * 100), 1), 99)}%"


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def mistyped(text: str, known: Iterable[str]) -> str | None:
    """Return the known word that `text` is probably a typing error for.

    Words that differ in their numbering, such as pg-0 and pg-1 or zone-a and zone-b, are no error.
    """
    numbering = _numbering(text)
    by_lower = {each.lower(): each for each in sorted(known) if _numbering(each) == numbering}
    # In a long word, such as a label key with its prefix, only a near match is an error.
    cutoff = max(0.6, 1 - 3 / max(len(text), 1))
    return next(
        (by_lower[x] for x in difflib.get_close_matches(text.lower(), by_lower, 1, cutoff)), None
    )


def did_you_mean(text: str, known: Iterable[str]) -> str:
    """Return "; did you mean web?", or nothing."""
    return f"; did you mean {meant}?" if (meant := mistyped(text, known)) else ""


def _numbering(text: str) -> list[str]:
    return re.findall(r"[0-9]+|(?<![a-z])[a-z]$", text.lower())


def sentence(clause: str, *, capital: bool = True) -> str:
    """End a clause with a full stop, unless it is a question or has one."""
    text = clause[:1].upper() + clause[1:] if capital else clause
    return text if text.endswith((".", "?")) else f"{text}."
