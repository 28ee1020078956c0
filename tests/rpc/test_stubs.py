"""The generated protobuf modules are current, and load wherever the package can be installed."""

import re
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from tests.support import commands

ROOT = Path(__file__).parents[2]


def generated(root):
    files = (x for folder in ("src", "benchmarks") for x in (root / folder).rglob("*_pb2.py*"))
    return {str(x.relative_to(root)): x.read_text() for x in files if x.suffix != ".pyc"}


def modules():
    return {path: text for path, text in generated(ROOT).items() if path.endswith(".py")}


async def test_the_stubs_are_current(tmp_path):
    result = await commands.run(sys.executable, "-m", "tools.stubs", tmp_path, cwd=ROOT)
    assert result.code == 0, result.err
    assert "src/elbowroom/rpc/csi_pb2.pyi" in generated(tmp_path)
    assert generated(ROOT) == generated(tmp_path), "the stubs are stale: run `make stubs`"


def test_the_lowest_allowed_protobuf_is_as_new_as_the_generator():
    """A generated module refuses to load with a protobuf that is older than its generator."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [protobuf] = [x for x in map(Requirement, project["dependencies"]) if x.name == "protobuf"]
    [lowest] = [Version(x.version) for x in protobuf.specifier if x.operator == ">="]
    versions = re.findall(r"Protobuf Python Version: (\S+)", "".join(modules().values()))
    assert lowest >= max(map(Version, versions)), "raise protobuf's bound in pyproject.toml"


async def test_all_modules_load_into_one_descriptor_pool():
    names = [x.removeprefix("src/").removesuffix(".py").replace("/", ".") for x in modules()]
    result = await commands.run(sys.executable, "-c", f"import {', '.join(names)}", cwd=ROOT)
    assert (result.code, result.err) == (0, "")
