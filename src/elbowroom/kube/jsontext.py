"""JSON that Kubernetes reads and msgspec does not.

The API server keeps the text of a `fieldsV1` as it was sent, and a custom resource may hold any
JSON. So a reply can be nested 10,000 levels deep, or hold bad UTF-8, half a surrogate pair or a
number beyond any float. Everything here runs only after msgspec has refused the text, which
for deep nesting depends on the version of Python.
"""

import json
import re
from typing import Any

import msgspec

REFUSALS = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
# Far deeper than any field that we read.
KEPT_DEPTH = 64
# Kubernetes takes objects of 10,000 levels. A list, a review or a call adds a few around them.
MAX_DEPTH = 10_010

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_TO_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%b|\{\})*+(?:([\[{])|([\]}])|"|\Z)' % _STRING)
_SURROGATE = re.compile(
    rb"(\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})"
    rb"|\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
)
_LONGEST_INTEGER = 20


def repaired(data: bytes | msgspec.Raw) -> bytes:
    """Puts U+FFFD for bad characters, as Go does, and null for what lies below KEPT_DEPTH."""
    text = bytes(data).decode(errors="replace").encode()
    return _SURROGATE.sub(lambda found: found[1] or rb"\ufffd", _shallow(text))


def values(data: bytes | msgspec.Raw) -> Any:
    """Decodes into dictionaries and lists."""
    try:
        return msgspec.json.decode(data)
    except REFUSALS:
        text = repaired(data)
    # Checks the syntax, in which the standard library is more lenient.
    msgspec.json.decode(text, type=msgspec.Raw)
    return json.loads(text, parse_int=lambda x: int(x) if len(x) <= _LONGEST_INTEGER else float(x))


def _shallow(text: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for found in _TO_NEXT_BRACKET.finditer(text):
        if found[1]:
            depth += 1
            if depth == KEPT_DEPTH + 1:
                kept.append(text[start : found.start(1)])
            elif depth > MAX_DEPTH:
                raise msgspec.DecodeError("JSON is nested deeper than Kubernetes allows")
        elif found[2]:
            depth -= 1
            if depth == KEPT_DEPTH:
                start = found.end()
        else:
            break
    return b"null".join([*kept, text[start:]] if depth <= KEPT_DEPTH else kept)
