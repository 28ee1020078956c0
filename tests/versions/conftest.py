import asyncio

import pytest

from elbowroom.api.crds import all_crds
from elbowroom.sandbox import binaries
from elbowroom.sandbox.control_plane import ControlPlane
from tests.storage.conftest import operator, own, short_folder, ssd

__all__ = ["operator", "own", "short_folder", "ssd"]


@pytest.fixture(scope="module")
def kube_bin(version):
    return asyncio.run(binaries.locate(version.number))


@pytest.fixture(scope="module")
def api_server(version, kube_bin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plane")
    plane = ControlPlane(kube_bin, folder / "state", folder / "logs", version.gates)

    async def start():
        await plane.start_api_server()
        async with plane.connect() as client:
            await plane.install(client, all_crds())

    try:
        asyncio.run(start())
        yield plane
    finally:
        plane.stop()
