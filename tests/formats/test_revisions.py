import msgspec

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.nodegroups.model import template
from tests.formats import stored


@stored.each_release("revisions")
def test_a_spec_keeps_its_revision_so_an_upgrade_replaces_no_node(release):
    recorded = stored.read(release, "revisions")
    groups = msgspec.convert([{"spec": spec} for spec in recorded.values()], list[NodeGroup])
    assert [template.revision(group) for group in groups] == list(recorded) != []
    for group in groups:
        group.compact()
    assert [template.revision(group) for group in groups] == list(recorded)
