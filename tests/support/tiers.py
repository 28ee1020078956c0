"""A pytest plug-in that puts each test in exactly one tier, and selects tiers with `--tier`."""

import os

import pytest

from elbowroom.sandbox.control_plane import ControlPlane

TIERS = ("fast", "api", "e2e", "root")
# By the start of a test's id. The longest that matches decides.
LISTED = {
    "tests/chaos/test_chaos.py": "e2e",
    "tests/cloudstack/test_cks.py::test_repair_finishes_a_scale_that_was_killed": "e2e",
    "tests/cloudstack/test_cks_commands.py": "e2e",
    "tests/cloudstack/test_cks_histories.py::test_random_histories": "e2e",
    "tests/nodes/test_cks_group.py": "e2e",
    "tests/nodes/test_groups.py": "e2e",
    "tests/nodes/test_groups.py::test_the_example_scales": "api",
    "tests/nodes/test_histories.py::test_random_histories": "e2e",
    "tests/nodes/test_histories.py::test_random_histories[0]": "api",
    "tests/nodes/test_planner.py::test_a_kill_at_any_moment": "e2e",
    "tests/nodes/test_roll.py": "e2e",
    "tests/versions/": "e2e",
}
_CONTROL_PLANE_FIXTURES = {"kube_bin", "api_server"}


def tier_of(item):
    """The nearest marker decides, then the list above, then its fixtures."""
    marked = [mark.name for mark in item.iter_markers() if mark.name in TIERS]
    if marked:
        return "root" if "root" in marked else marked[0]
    if starts := [start for start in LISTED if item.nodeid.startswith(start)]:
        return LISTED[max(starts, key=len)]
    return "api" if _CONTROL_PLANE_FIXTURES.intersection(item.fixturenames) else "fast"


def pytest_addoption(parser):
    parser.addoption(
        "--tier", action="append", choices=TIERS, help="run only this tier; may be repeated"
    )


def pytest_collection_modifyitems(config, items):
    if wanted := config.getoption("--tier"):
        config.hook.pytest_deselected(items=[x for x in items if tier_of(x) not in wanted])
        items[:] = [x for x in items if tier_of(x) in wanted]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Fails a fast test that starts a control plane, itself or in a child process."""
    with pytest.MonkeyPatch.context() as patch:
        if tier_of(item) == "fast":
            patch.setattr(ControlPlane, "run", _refuse)
            patch.setenv("ELBOWROOM_KUBE_BIN", f"{os.devnull}/a fast test starts no control plane")
        return (yield)


def _refuse(*_):
    pytest.fail("a fast test starts no control plane: ask for `kube_bin`, or mark it `api`")
