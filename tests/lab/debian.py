"""Debian root file systems, from the package sources that this machine uses."""

import contextlib
import datetime
import fcntl
import hashlib
import shutil

from elbowroom.sandbox import binaries
from tests.support import commands

SUITE = "bookworm"
# As in Debian's slim images: no manuals, and installing a package starts no service.
_SLIM = (
    *(f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "info", "locale", "man")),
    "--dpkgopt=force-unsafe-io",
    r"""--customize-hook=printf '#!/bin/sh\nexit 101\n' >"$1/usr/sbin/policy-rc.d" """,
    """--customize-hook=chmod 755 "$1/usr/sbin/policy-rc.d" """,
)


@contextlib.contextmanager
def cache(name, *inputs):
    """A locked folder, which is kept while the inputs stay the same, and for a week at most."""
    week = datetime.datetime.now(datetime.UTC).strftime("%G-%V")
    key = hashlib.sha256(repr((week, inputs)).encode()).hexdigest()[:16]
    folder = binaries.cache_folder() / name / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.parent.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for stale in set(folder.parent.iterdir()) - {folder}:
            shutil.rmtree(stale)
        folder.mkdir(exist_ok=True)
        yield folder


async def _sources():
    """Empty on another distribution, where mmdebstrap then takes its default."""
    line = "--format=deb $(REPO_URI) $(RELEASE) main"
    ours = ("Origin: Debian", "Identifier: Packages", "Component: main")
    listed = await commands.output("apt-get", "indextargets", line, *ours)
    return sorted({each for each in listed.splitlines() if f" {SUITE}" in each})


async def archive(name, *packages):
    """A tar file of the minimal system and these packages."""
    options = ["--variant=minbase", *_SLIM, *(f"--include={each}" for each in packages)]
    sources = await _sources()
    with cache(name, SUITE, options, sources) as folder:
        if not (folder / "root.tar").exists():
            # Its mounts end with it, however it ends.
            private = ("unshare", "--mount", "mmdebstrap")
            await commands.output(*private, *options, SUITE, folder / "new.tar", *sources)
            (folder / "new.tar").rename(folder / "root.tar")
        return folder / "root.tar"
