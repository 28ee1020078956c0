"""Reads recorded pods from a CSV file, as scripts and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from elbowroom.headroom.model.durations import DAY
from elbowroom.headroom.model.replay import RecordedPod
from elbowroom.kube import documents, quantity
from elbowroom.kube.errors import BadInput

_CREATED, _DELETED, _MILLI, _CPU = "creation_time", "deletion_time", "cpu_milli", "cpu"
_ABSENT = ("", "<none>", "null", "none", "nan", "na", "n/a")
_HEADER_WITHIN = 20
_FEWEST_COLUMNS = 3
_OPEN_QUOTE = "a quote opens a cell, and is not closed before the next row"
MAX_BYTES = 64 * 2**20
_LIMIT = documents.Limit(
    MAX_BYTES, f"larger than {MAX_BYTES >> 20} MiB: leave out other columns, or the oldest pods"
)
_MAX_DAYS = 3 * 366
# The year 3000, in seconds. Milliseconds since 1970 lie far beyond it.
_LATEST = 32_503_680_000
_MAX_MILLICORES = 10**9
_NUMBER = re.compile(r"\+?[0-9]{1,20}(\.[0-9]*)?([eE]\+?[0-9]{1,2})?")


@dataclass(frozen=True)
class Trace:
    pods: list[RecordedPod]
    # The number of pods that were deleted in the second of their creation, and needed no capacity.
    skipped: int


def read(path: Path) -> Trace:
    with documents.naming_file(path):
        try:
            # Only pod names can be non-ASCII, and nothing reads them.
            return _parse(documents.read_bytes(path, _LIMIT).decode(errors="replace"))
        except csv.Error as error:
            raise BadInput(str(error)) from None


def _parse(text: str) -> Trace:
    found = list(_pods(text))
    pods = [pod for pod in found if pod.deleted != pod.created]
    if not pods:
        raise BadInput("it holds no pod")
    days = (max(pod.created for pod in pods) - min(pod.created for pod in pods)) // DAY
    if days > _MAX_DAYS:
        raise BadInput(f"{_CREATED} spans {days:,} days, over {_MAX_DAYS:,}: is it in seconds?")
    return Trace(pods, len(found) - len(pods))


def _pods(text: str) -> Iterator[RecordedPod]:
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, header = _header(lines)
    cpu = _MILLI if _MILLI in header else _CPU
    for name in (_CREATED, _DELETED, cpu):
        if header.count(name) != 1:
            wanted = f"{_MILLI} or {_CPU}" if name == _CPU else name
            raise BadInput(f"line {start + 1} needs exactly one column {wanted}")
    for line, row in _rows(lines, start + 1, delimiter):
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells[0].startswith("#") or list(map(_name, cells)) == header:
            continue
        try:
            yield _pod(header, cells, cpu)
        except BadInput as error:
            raise BadInput(f"line {line}: {error}") from None


def _rows(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the number of its first line."""
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    try:
        for row in rows:
            # A cell may have several lines, but one that holds rows comes from a stray quote.
            inside = (each for cell in row if "\n" in cell for each in cell.split("\n"))
            if any(each.count(delimiter) >= _FEWEST_COLUMNS - 1 for each in inside):
                raise BadInput(f"line {line}: {_OPEN_QUOTE}")
            yield line, row
            line = start + rows.line_num + 1
    except csv.Error as error:
        spans_lines = start + rows.line_num > line
        raise BadInput(f"line {line}: {_OPEN_QUOTE if spans_lines else error}") from None


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in ",;\t|":
            names = [_name(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if _CREATED in names and len(names) > 1:
                return index, delimiter, names
    raise BadInput(f"no header with the columns {_CREATED}, {_DELETED} and {_MILLI} or {_CPU}")


def _name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip(' \t\xa0"\ufeff').lower())


def _pod(header: list[str], cells: list[str], cpu: str) -> RecordedPod:
    needed = 1 + max(index for index, name in enumerate(header) if name)
    if len(cells) < needed or any(cells[len(header) :]):
        raise BadInput(f"{len(cells)} cells, where the header has {needed}")

    if cells[0].rstrip(":") in ("Total", "TOTAL", "Sum", "Grand Total"):
        raise BadInput("a row of totals is not a pod: remove it")

    def field(name: str, parse: Callable[[str], int]) -> int | None:
        text = cells[header.index(name)]
        try:
            return None if text.lower() in _ABSENT else parse(text)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None

    created, deleted = field(_CREATED, _time), field(_DELETED, _time)
    millicores = field(cpu, _millicores if cpu == _MILLI else quantity.milli)
    if created is None:
        raise BadInput(f"{_CREATED} is empty")
    if millicores is None or not 0 <= millicores <= _MAX_MILLICORES:
        raise BadInput(f"{cpu} is empty or out of range: write 0 for a pod that requests none")
    if deleted is not None and deleted < created:
        raise BadInput(f"{_DELETED} is before {_CREATED}")
    return RecordedPod(created, deleted, millicores)


def _millicores(text: str) -> int:
    # 12.000 is twelve, or twelve thousand, by the spreadsheet's language.
    if not re.fullmatch(r"\+?[0-9]{1,20}(\.0{1,2}|(\.[0-9]+)?[eE]\+?[0-9]{1,2})?", text):
        raise BadInput(f"{text!r} is not a whole number without separators")
    return round(float(text))


def _time(text: str) -> int:
    try:
        if _NUMBER.fullmatch(text):
            seconds = float(text)
        else:
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise BadInput(f"{text!r} is not seconds, or a time such as 2026-03-01T08:00:00Z") from None
    if not 0 <= seconds <= _LATEST:
        raise BadInput(f"{text!r} is not from 1970 to 3000: is it in seconds?")
    return int(seconds)
