"""Builds the Dockerfile with buildah, on a base that needs no image registry."""

import ast
import sys

from tests.lab import debian
from tests.support import commands
from tests.support.chart import ROOT

_BASE = "localhost/base"
_BUILT = "localhost/built"
_PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host", "proxy", "cert")


async def _pip_mounts(folder):
    """Options that give the build this machine's package index, but not the image."""
    listed = await commands.output(sys.executable, "-m", "pip", "config", "list")
    pairs = (line.split("=", 1) for line in listed.splitlines())
    # The environment's settings are listed first, and win.
    found = {name.rpartition(".")[2]: ast.literal_eval(value) for name, value in [*pairs][::-1]}
    settings = {name: " ".join(found[name].split()) for name in _PIP_SETTINGS if name in found}
    mounts = [f"--volume={folder}/pip.conf:/etc/pip.conf:ro"]
    if "cert" in settings:
        mounts.append(f"--volume={settings['cert']}:/etc/pip.crt:ro")
        settings["cert"] = "/etc/pip.crt"
    lines = ["[global]", *(f"{name} = {value}" for name, value in settings.items())]
    (folder / "pip.conf").write_text("\n".join(lines))
    return mounts


async def build(target, *names):
    """An archive in the target folder for each name of the image, as `ctr` imports them."""
    archives = {name: target / f"image-{number}.tar" for number, name in enumerate(names)}
    base = await debian.archive("debian-base")
    with debian.cache("image-layers", base) as folder:

        async def buildah(*arguments):
            store = (f"--root={folder}/store", f"--runroot={folder}/run")
            private = ("unshare", "--mount", "buildah", "--storage-driver=overlay", *store)
            return await commands.output(*private, *arguments)

        if _BASE not in await buildah("images"):
            container = await buildah("from", "scratch")
            await buildah("add", container, base, "/")
            await buildah("commit", "--rm", container, _BASE)
        await buildah(
            *("build", "--isolation=chroot", "--layers", "--pull-never", "--format=docker"),
            *await _pip_mounts(folder),
            *(f"--build-arg=BASE={_BASE}", f"--tag={_BUILT}", ROOT),
        )
        for name, archive in archives.items():
            await buildah("push", _BUILT, f"docker-archive:{archive}:{name}")
    return list(archives.values())
