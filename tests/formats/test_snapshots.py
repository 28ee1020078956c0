import json

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import utc_now
from elbowroom.reports import queries, sources
from elbowroom.reports.snapshot import header
from tests.formats import stored

NO_LONGER_READ = {"storage.k8s.io/v1 csidrivers as DriverSettings", "v1 pods as RefusedPod"}


@stored.each_release("snapshot")
def test_every_view_of_a_released_snapshot_is_still_known(release):
    path = release / "snapshot.json"
    snapshot = sources.from_files([path], queries.QUERIES)
    # A view that was added since is unknown. Each that the release stored must still be read.
    then = json.loads(path.read_text())["items"][0]["complete"]
    known = header.header_of(snapshot, queries.QUERIES).complete
    assert set(then) - NO_LONGER_READ <= {*known, *map(header._FORMERLY.get, known)}


def test_no_two_queries_are_stored_under_one_name():
    written = header.header_of(Snapshot(utc_now()), queries.QUERIES)
    assert len(written.complete) == len(queries.QUERIES)
