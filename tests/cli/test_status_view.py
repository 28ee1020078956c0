import io
import re

import pytest
from rich.console import Console

from elbowroom.cli import status_view
from elbowroom.reports.status import notices, status_report
from tests.support.commands import elbowroom
from tests.support.headroom import headroom
from tests.support.ranges import pod_range
from tests.support.walls import busy_cluster, disk_pool, group, snapshot


def lines_of(seen, everything=False, **terminal):
    console = Console(file=io.StringIO(), force_terminal=bool(terminal), _environ={}, **terminal)
    report = status_report.status(seen)
    return status_view.lines(report, notices.of(report, seen), console, everything=everything)


@pytest.fixture(scope="module")
def crowded():
    return snapshot(
        *busy_cluster(20, spare_ranges=60),
        pod_range("stopped-" + "範囲" * 40, "172.16.0.0/16 by 24", disabled=True),
        *(disk_pool(f"pool-{number}") for number in range(20)),
        *(group(f"group-{number}", 0, 5, conditions=[]) for number in range(20)),
        *(headroom({"replicas": 1}, f"spare-{number}") for number in range(20)),
    )


@pytest.mark.parametrize(("width", "height"), [(80, 24), (60, 30), (40, 36), (200, 50)])
def test_it_fits_one_screen_and_keeps_what_is_wrong(crowded, width, height):
    lines = lines_of(crowded, width=width, height=height)
    assert len(lines) < height
    assert max(line.cell_len for line in lines) <= width
    text = "\n".join(line.plain for line in lines)
    for phrase in ("  stopped", "Disabled", "more ranges: see --all", "CPU cores", "Pod slots"):
        assert phrase in text


def test_all_shows_every_row_and_a_pipe_cuts_no_name(crowded):
    text = "\n".join(line.plain for line in lines_of(crowded, everything=True))
    assert (text.count("rack-"), "範囲" * 40 in text, "--all" in text) == (60, True, False)


def test_a_bar_tells_used_from_placeholders_without_colour():
    [row] = [x.plain for x in lines_of(snapshot(*busy_cluster(4))) if "CPU cores" in x.plain]
    assert row.split() == [
        *("CPU", "cores", "20", "12", "█" * 12 + "▒" * 5 + "░" * 3, "62%"),
        *("placeholders", "hold", "8"),
    ]


@pytest.mark.api
@pytest.mark.parametrize(
    ("terminal", "no_colour", "coloured"), [("1", "", True), ("1", "1", False), ("0", "", False)]
)
async def test_colour_only_where_it_is_wanted(terminal, no_colour, coloured):
    env = {"TTY_COMPATIBLE": terminal, "NO_COLOR": no_colour, "TERM": "xterm"}
    manifest = str(pod_range("r", "10.0.0.0/20 by 24", disabled=True))
    out = (await elbowroom("status", "--from=-", stdin=f"---\n{manifest}", env=env)).out
    assert "No more nodes fit" in out
    assert bool(re.search(r"\x1b\[(\d;)?3\dm", out)) == coloured
    assert ("\x1b" in out) == (terminal == "1")
