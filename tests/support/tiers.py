"""A pytest plug-in that puts each test in exactly one tier, and selects tiers with `--tier`."""

import os

import pytest

from elbowroom.sandbox.control_plane import ControlPlane

TIERS = ("fast", "api", "e2e", "root", "node")
_CONTROL_PLANE_FIXTURES = {"kube_bin", "api_server"}


def tier_of(item):
    """The nearest marker decides, then the test's fixtures."""
    marked = [mark.name for mark in item.iter_markers() if mark.name in TIERS]
    if marked:
        return "root" if "root" in marked else marked[0]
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
