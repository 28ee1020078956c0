import pytest

from elbowroom.runway import queries, sources
from tests.formats import stored


@pytest.mark.parametrize("release", sorted(stored.RELEASES.iterdir()), ids=lambda x: x.name)
def test_every_view_of_a_released_snapshot_is_still_known(release):
    assert sources.from_files([release / "snapshot.json"], queries.QUERIES).unknown == {}
