from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import utc_now
from elbowroom.reports import queries, sources
from elbowroom.reports.snapshot import header
from tests.formats import stored


@stored.each_release
def test_every_view_of_a_released_snapshot_is_still_known(release):
    assert sources.from_files([release / "snapshot.json"], queries.QUERIES).unknown == {}


def test_no_two_queries_are_stored_under_one_name():
    written = header.header_of(Snapshot(utc_now()), queries.QUERIES)
    assert len(written.complete) == len(queries.QUERIES)
