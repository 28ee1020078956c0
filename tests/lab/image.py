"""Packs this Python, the product and its declared dependencies, in place of the real image."""

import compileall
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.chart import ROOT

# Under the kubelet's folder, which the agent's pod shares with its node.
LOOP_LVM_DIR = "/var/lib/kubelet/loop-lvm"
_TOOLS = ("coreutils", "e2fsprogs", "mount", "util-linux", "xfsprogs")
_UNUSED = ("site-packages", "test", "config-*", "*.opt-?.pyc", "idlelib", "ensurepip", "_tkinter*")


def dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted, found = list(project["dependencies"]), {}
    while wanted:
        need = Requirement(wanted.pop())
        if need.name not in found and (not need.marker or need.marker.evaluate({"extra": ""})):
            found[need.name] = metadata.distribution(need.name)
            wanted += found[need.name].requires or ()
    return found.values()


def stage(prefix):
    library = prefix / "lib" / Path(sysconfig.get_path("stdlib")).name
    packages, programs = library / "site-packages", prefix / "bin"
    shutil.copytree(sysconfig.get_path("stdlib"), library, ignore=shutil.ignore_patterns(*_UNUSED))
    for file in (file for each in dependencies() for file in each.files):
        # A package's scripts lie outside site-packages.
        if file.parts[0] != ".." and file.locate().exists():
            (packages / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file.locate(), packages / file)
    shutil.copytree(ROOT / "src/elbowroom", packages / "elbowroom")
    compileall.compile_dir(packages / "elbowroom", quiet=1)
    shutil.copy(Path(__file__).with_name("loop_lvm.py"), packages)
    programs.mkdir()
    shutil.copy(sys.executable, programs / "python3")
    python = f"PYTHONPATH={packages} LOOP_LVM_DIR={LOOP_LVM_DIR} exec {programs}/python3"
    for name, module in (("elbowroom", "elbowroom"), ("lvm", "loop_lvm")):
        (programs / name).write_text(f'#!/bin/sh\n{python} -m {module} "$@"\n')
        (programs / name).chmod(0o755)
    subprocess.run(["chmod", "-R", "a+rX", prefix], check=True)


async def load(lab, name):
    stage(lab.folder / "app")
    listed = subprocess.check_output(["dpkg", "--listfiles", *_TOOLS], text=True).splitlines()
    tools = [x for x in map(Path, listed) if x.parent.name in ("bin", "sbin") and x.is_file()]
    await lab.script("image", name, lab.folder / "app", *tools, "--", "elbowroom")
