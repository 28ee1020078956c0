"""Finds the Kubernetes programs, and downloads them from conda-forge the first time."""

import fcntl
import os
import re
import shutil
import sys
from pathlib import Path

from elbowroom.sandbox.errors import SandboxError

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
# The versions that the tests run on, oldest first.
TESTED_VERSIONS = ("1.31", "1.32", "1.33", "1.34")
DEFAULT_VERSION = TESTED_VERSIONS[-1]

_VERSION = re.compile(r"v?(1\.([1-9][0-9]*)(?:\.[0-9]+)?)")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "elbowroom"


async def locate(version: str | None = None) -> Path:
    """Return the folder that holds all of `PROGRAMS`. `version` overrides the environment."""
    if version is not None:
        return await _cached(_parse_version("--kubernetes", version))
    given, wanted = os.environ.get("ELBOWROOM_KUBE_BIN"), os.environ.get("ELBOWROOM_KUBERNETES")
    if given and wanted:
        raise SandboxError("ELBOWROOM_KUBE_BIN and ELBOWROOM_KUBERNETES are both set: unset one")
    if not given:
        return await _cached(_parse_version("ELBOWROOM_KUBERNETES", wanted or DEFAULT_VERSION))
    folder = Path(given).absolute()
    if missing := _missing(folder):
        raise SandboxError(f"ELBOWROOM_KUBE_BIN is {given}, which lacks {', '.join(missing)}")
    return folder


def _parse_version(source: str, version: str) -> str:
    oldest = TESTED_VERSIONS[0]
    match = _VERSION.fullmatch(version)
    if not match:
        raise SandboxError(f"{source} is {version!r}: give a version such as {oldest} or 1.34.3")
    if int(match[2]) < int(oldest.removeprefix("1.")):
        raise SandboxError(f"{source} is {version}: Elbowroom needs Kubernetes {oldest} or newer")
    return match[1]


async def _cached(version: str) -> Path:
    # Release 0.1.0 kept one download, of whichever version was the newest.
    former = cache_folder() / "kubernetes"
    if _is_complete(former) and any(former.glob(f"conda-meta/kubernetes-server-{version}[.-]*")):
        return former / "bin"
    prefix = cache_folder() / f"kubernetes-{version}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_complete(prefix):
            shutil.rmtree(prefix, ignore_errors=True)
            await _download(version, prefix)
            (prefix / "complete").touch()
    return prefix / "bin"


def _is_complete(prefix: Path) -> bool:
    return (prefix / "complete").exists() and not _missing(prefix / "bin")


def _missing(folder: Path) -> list[str]:
    return [name for name in PROGRAMS if not os.access(folder / name, os.X_OK)]


async def _download(version: str, prefix: Path) -> None:
    import rattler
    from rattler.exceptions import SolverError

    packages = (f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd>=3.4.16")
    try:
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        print(f"Downloading etcd and Kubernetes from conda-forge into {prefix}", file=sys.stderr)
        await rattler.install(records, prefix, show_progress=True)
    except SolverError as error:
        cause = " ".join(str(error).split())
        message = f"conda-forge has no Kubernetes {version} for this machine: {cause}"
        raise SandboxError(message) from error
    except Exception as error:  # The library's errors share no base class.
        raise SandboxError(
            f"cannot download from conda-forge: {error}."
            " To work offline, set ELBOWROOM_KUBE_BIN to a folder of Kubernetes programs"
        ) from error
