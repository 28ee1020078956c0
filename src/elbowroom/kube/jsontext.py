"""Repairs JSON that Kubernetes accepts and msgspec rejects.

The API server keeps the text of a `fieldsV1` as it was sent, and a custom resource may hold any
JSON. So a reply can be nested 10,000 levels deep, or hold bad UTF-8, half a surrogate pair or a
number beyond any float. Everything here runs only after msgspec has refused the text, which
for deep nesting depends on the version of Python.
"""

import json
import re
from typing import Any

import msgspec

DECODE_ERRORS = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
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
_MAX_DIGITS = 20


def repaired(data: bytes | msgspec.Raw) -> bytes:
    """Replace bad characters by U+FFFD, as Go does, and anything below KEPT_DEPTH by null."""
    text = bytes(data).decode(errors="replace").encode()
    return _SURROGATE.sub(lambda match: match[1] or rb"\ufffd", _truncate_depth(text))


def values(data: bytes | msgspec.Raw) -> Any:
    """Decode JSON into dictionaries and lists, and repair it if necessary."""
    try:
        return msgspec.json.decode(data)
    except DECODE_ERRORS:
        text = repaired(data)
    # Checks the syntax, in which the standard library is more lenient.
    msgspec.json.decode(text, type=msgspec.Raw)
    return json.loads(text, parse_int=lambda x: int(x) if len(x) <= _MAX_DIGITS else float(x))


def _truncate_depth(text: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for match in _TO_NEXT_BRACKET.finditer(text):
        if match[1]:
            depth += 1
            if depth == KEPT_DEPTH + 1:
                kept.append(text[start : match.start(1)])
            elif depth > MAX_DEPTH:
                raise msgspec.DecodeError("JSON is nested deeper than Kubernetes allows")
        elif match[2]:
            depth -= 1
            if depth == KEPT_DEPTH:
                start = match.end()
        else:
            break
    return b"null".join([*kept, text[start:]] if depth <= KEPT_DEPTH else kept)
