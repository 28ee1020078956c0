import pytest

from tests.support.groups import Groups, cloud_for


@pytest.fixture
async def cloud(whole_plane, cluster):
    async with cloud_for(cluster) as bench:
        yield bench


@pytest.fixture
async def groups(cloud, cluster):
    groups = Groups(cluster)
    await groups.give_addresses()
    return groups


@pytest.fixture
async def operator(groups, cluster):
    return await cluster.start_operator("--parts=addresses,nodes").until_leading()
