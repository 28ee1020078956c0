"""The note of `why node/NAME` on whether the node could go, and what keeps it."""

from elbowroom.api.consolidation import CANDIDATE_TAINT, is_tainted
from elbowroom.autoscaling.model.consolidation import planner
from elbowroom.autoscaling.model.consolidation.planner import Planner
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.reports.plan.consolidation import fates

QUERIES = planner.QUERIES


def notes(snapshot: Snapshot, name: str) -> list[str]:
    if planner.why_unknown(snapshot):
        return []
    try:
        search = Planner(snapshot, planner.BOUNDED_EFFORT)
    except BadInput as error:
        return [wording.sentence(f"Cannot tell whether it could go: {error}")]
    candidate = search.candidates[name]
    keep = search.keeps.of(candidate)
    if keep is None and candidate in search.consolidate_all().leaving:
        [then] = fates(snapshot, [candidate])
        return [f"It could go: see `elbowroom plan --consolidate`. {then}"]
    keep = keep or search.why_kept(name)
    fix = f" To let it go: {keep.fix}" if keep.fix else ""
    # The report itself says so.
    if keep.code in ("Leaving", "NotReady"):
        return []
    found = [wording.sentence(f"It cannot be removed, because {keep.reason}") + fix]
    if is_tainted(candidate.node_info.node):
        found.append(
            f"It has the taint {CANDIDATE_TAINT}, because consolidation would remove it next:"
            " new pods prefer other nodes, and a scale-down deletes its pods first."
        )
    return found
