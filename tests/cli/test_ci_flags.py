"""`doctor --fail-on`, `doctor --ignore` and `status --by`, on files."""

import json

import pytest

from tests.support import traps as t
from tests.support.commands import assert_could_not_run, elbowroom

SMALL = [t.machine(name, f"10.1.{x}.0/26", labels={"role": "web"}) for x, name in enumerate("ab")]
BROKEN = [*SMALL, t.manager("10.1.0.0/25")]


async def run(manifests, *arguments):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    return await elbowroom(*arguments, "--from", "-", stdin=text)


@pytest.mark.parametrize(
    ("manifests", "flags", "code", "start"),
    [
        (SMALL, "", 1, "0 errors and 2 warnings."),
        (SMALL, "--fail-on error", 0, "0 errors and 2 warnings."),
        (BROKEN, "--fail-on error", 1, "1 error and 2 warnings."),
        (
            BROKEN,
            "--ignore block-too-small --ignore setting-rejected",
            0,
            "No other finding in what could be checked.\n"
            "Ignored 3 findings: 1 setting-rejected, 2 block-too-small.",
        ),
    ],
)
async def test_the_exit_code(manifests, flags, code, start):
    result = await run(manifests, "doctor", *flags.split())
    assert (result.code, result.out[: len(start)]) == (code, start)
    assert max(map(len, result.out.partition("Unknown")[2].splitlines())) < 220


async def test_an_unknown_id_is_refused():
    result = await run(SMALL, "doctor", "--ignore", "block-to-small")
    assert_could_not_run(result, "no finding has the id block-to-small", "mean block-too-small?")


async def test_status_by_a_label():
    manifests = [*SMALL, t.machine("c", "10.1.2.0/24"), t.pod("p", "a")]
    found = json.loads((await run(manifests, "status", "--by", "role", "-o", "json")).out)
    assert [(x["value"], x["nodes"], x["compute"]["cpu"]["free"]) for x in found["by"]] == [
        ("web", 2, 7900),
        (None, 1, 4000),
    ]
    assert "\nrole=web: 2 nodes\n" in (await run(manifests, "status", "--by", "role")).out
