"""Calico's selector language, as in `has(zone) && rack in {"a", "b"}`."""

import functools
import re
from collections.abc import Callable

from elbowroom.kube.selectors import Labels

Selector = Callable[[Labels], bool]

_MAX_DEPTH = 100
_BLANK = "[ \t]*"
_LABEL = r"[-A-Za-z0-9_./]{1,512}+(?![-A-Za-z0-9_./])"
_STRING = "\"[^\"]*\"|'[^']*'"
_WORDS = f"contains|starts{_BLANK}with|ends{_BLANK}with"
_SET = rf"\{{{_BLANK}(?:(?:{_STRING}){_BLANK},{_BLANK})*(?:(?:{_STRING}){_BLANK})?\}}"
_ALL = re.compile(rf"(?:all|global)\({_BLANK}\)")
_HAS = re.compile(rf"has\({_BLANK}({_LABEL}){_BLANK}\)")
_COMPARISON = re.compile(f"({_LABEL}){_BLANK}(==|!=|{_WORDS}){_BLANK}({_STRING})")
_MEMBERSHIP = re.compile(f"({_LABEL}){_BLANK}(not{_BLANK})?in{_BLANK}({_SET})")
# By the operator's first letter: whether the label's value matches the literal.
_TESTS: dict[str, Callable[[str, str], bool]] = {
    "=": str.__eq__,
    "!": str.__ne__,
    "c": str.__contains__,
    "s": str.startswith,
    "e": str.endswith,
}


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Selector:
    """Return the selector, or raise ValueError. An empty one selects everything."""
    if not text.strip(" \t"):
        return lambda _: True
    parser = _Parser(text)
    selector = parser.either(0)
    if parser.rest:
        raise parser.error()
    return selector


class _Parser:
    def __init__(self, text: str) -> None:
        self.rest = text.lstrip(" \t")

    def error(self) -> ValueError:
        return ValueError(f"unexpected {self.rest[:20]!r}" if self.rest else "it ends too early")

    def either(self, depth: int) -> Selector:
        terms = [self._both(depth)]
        while self._skip("||"):
            terms.append(self._both(depth))
        return terms[0] if len(terms) == 1 else lambda labels: any(x(labels) for x in terms)

    def _both(self, depth: int) -> Selector:
        terms = [self._negation(depth)]
        while self._skip("&&"):
            terms.append(self._negation(depth))
        return terms[0] if len(terms) == 1 else lambda labels: all(x(labels) for x in terms)

    def _negation(self, depth: int) -> Selector:
        negated = False
        while self._skip("!"):
            negated = not negated
        term = self._term(depth)
        return (lambda labels: not term(labels)) if negated else term

    def _term(self, depth: int) -> Selector:
        if depth < _MAX_DEPTH and self._skip("("):
            inner = self.either(depth + 1)
            if not self._skip(")"):
                raise self.error()
            return inner
        if self._match(_ALL):
            return lambda _: True
        if found := self._match(_HAS):
            key = found[1]
            return lambda labels: key in labels
        if found := self._match(_COMPARISON):
            key, test, value = found[1], _TESTS[found[2][0]], found[3][1:-1]
            without_label = found[2] == "!="
            return lambda labels: test(labels[key], value) if key in labels else without_label
        if found := self._match(_MEMBERSHIP):
            key, negated = found[1], bool(found[2])
            values = {each[1:-1] for each in re.findall(_STRING, found[3])}
            return lambda labels: (labels.get(key) in values) != negated
        raise self.error()

    def _skip(self, text: str) -> bool:
        if found := self.rest.startswith(text):
            self.rest = self.rest[len(text) :].lstrip(" \t")
        return found

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.rest):
            self._skip(found[0])
        return found
