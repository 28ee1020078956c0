"""Checks the names of a StorageClass's or VolumeAttributesClass's parameters."""

import difflib
from collections.abc import Collection, Iterable

from elbowroom.kube.errors import BadInput


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    for key in sorted(set(given).difference(known)):
        by_name = {each.rpartition("/")[2]: each for each in known}
        close = difflib.get_close_matches(key.rpartition("/")[2].lower(), by_name, 1)
        hint = f"did you mean {by_name[close[0]]}?" if close else f"use {', '.join(known)}"
        raise BadInput(f"unknown parameter {key!r}: {hint}")
