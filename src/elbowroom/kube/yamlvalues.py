"""Builds values from a YAML parser's events, by kubectl's rules.

PyYAML's own builder differs from kubectl in plain scalars, tags, merge keys and repeated anchors.
"""

import base64
import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import yaml

from elbowroom.kube.errors import BadInput

MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
# Aliases may multiply a document by this many values, and no more.
MAX_ALIASED_VALUES = 1_000_000
# A long text counts as many values.
_CHARACTERS_PER_VALUE = 100

_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + each for each in ("null", "bool", "int", "float")}
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(
        ("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True
    ),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF"), False),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,21}|0[bB][01]{1,64}|[0-9]{1,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def plain_scalar(text: str) -> Any:
    """Return the null, boolean, number or text that an unquoted scalar stands for."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 10 if digits.lstrip("+-").isdigit() else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # kubectl sends 1e3 and 24.0 as whole numbers.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class _Anchored(NamedTuple):
    value: Any
    size: int
    height: int


class Builder:
    """Checks depth and alias expansion as it builds. No error quotes the text."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        # A list is empty while the anchor's value is being built.
        self._anchors: dict[str, list[_Anchored]] = {}
        self._size = self._aliased = self._deepest = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._document(next(self._events))

    def _document(self, event: Any) -> Any:
        return self._value(event, 0)

    def _field(self, key: object, event: Any, depth: int) -> Any:
        return self._value(event, depth)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if not event.anchor:
            return self._build(event, depth)
        slot = self._anchors[event.anchor] = []
        size, deepest, self._deepest = self._size, self._deepest, depth
        value = self._build(event, depth)
        slot.append(_Anchored(value, self._size - size, self._deepest - depth))
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _error(event, "an alias has no anchor before it in its document")
        if not self._anchors[event.anchor]:
            raise _error(event, "an alias refers to itself")
        [(value, size, height)] = self._anchors[event.anchor]
        self._reach(depth + height)
        self._size += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise BadInput(f"YAML aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        return value

    def _reach(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise BadInput(TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _build(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self._size += 1 + len(event.value) // _CHARACTERS_PER_VALUE
            return _scalar(event)
        self._size += 1
        self._reach(depth + 1)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(depth + 1)
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        """Of two equal keys the later wins, and a merge key also overrides the keys before it."""
        found: dict[str, Any] = {}
        repeated = set()
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, depth)
            value = self._field(key, next(self._events), depth)
            if key == "<<" and _is_plain(event):
                for each in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(each, dict):
                        raise _error(event, "<< takes a mapping, or a list of mappings")
                    found |= each
                continue
            if key is None or isinstance(key, dict | list):
                raise _error(event, "a key is empty, a list or a mapping")
            if depth == 1 and key in found and key in ("kind", "metadata"):
                repeated.add(key)
                # kubectl would drop the first object without a word.
                if len(repeated) == 2:
                    raise _error(event, "a second object has no line with --- before it")
            found[str(key).lower() if isinstance(key, bool) else str(key)] = value
        return found


class JsonBuilder(Builder):
    """Gives each document as JSON, and holds only one item of a List or an array as values."""

    def _document(self, event: Any) -> msgspec.Raw | None:
        if isinstance(event, yaml.SequenceStartEvent) and not event.anchor:
            return msgspec.Raw(self._items(0))
        document = self._value(event, 0)
        if not (isinstance(document, dict) and isinstance(document.get("items"), bytearray)):
            return None if document is None else msgspec.Raw(msgspec.json.encode(document))
        # The other fields go around the items, since a copy would double the memory.
        items = document.pop("items")
        items[:0] = msgspec.json.encode(document | {"items": []}).removesuffix(b"[]}")
        items += b"}"
        return msgspec.Raw(items)

    def _field(self, key: object, event: Any, depth: int) -> Any:
        is_items = depth == 1 and key == "items" and isinstance(event, yaml.SequenceStartEvent)
        # An alias needs the values.
        if is_items and not event.anchor:
            return self._items(depth)
        return self._value(event, depth)

    def _items(self, depth: int) -> bytearray:
        encoded, separator = bytearray(b"["), b""
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            encoded += separator + msgspec.json.encode(self._value(event, depth + 1))
            separator = b","
        encoded += b"]"
        return encoded


def _is_plain(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not (event.style or event.tag)


def _scalar(event: Any) -> Any:
    if event.tag in _TYPED or not (event.style or event.tag):
        return plain_scalar(event.value)
    if event.tag == _TAG + "binary":
        with contextlib.suppress(ValueError):
            return base64.b64decode(event.value).decode(errors="replace")
        raise _error(event, "a !!binary value is not base64")
    return event.value


def _error(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
