"""Decides when a thin pool is too full, and how large a new one is."""

from elbowroom.api.nodestorage import ThinPoolReport
from elbowroom.storage.model.volume_requests import in_extents

DATA_LIMIT_PERCENT = 90
# Lower, because full metadata needs an offline repair.
METADATA_LIMIT_PERCENT = 80

_METADATA_SIZES = (8 * 2**20, 15 * 2**30)
# Twice what a full pool of 64Ki chunks needs, which leaves room for snapshots.
_DATA_PER_METADATA = 512


def near_full(pool: ThinPoolReport) -> str | None:
    """Return a message with the usage, if the thin pool is too full to take a new volume."""
    for part, used, size, limit in (
        ("data", pool.data_used, pool.size, DATA_LIMIT_PERCENT),
        ("metadata", pool.metadata_used, pool.metadata_size, METADATA_LIMIT_PERCENT),
    ):
        if used and size and used * 100 >= size * limit:
            percent = used * 100 // size
            return f"thin pool {pool.name} is near full: {percent}% of its {part} is used"
    return None


def planned_sizes(group_size: int, percent: int, extent: int) -> tuple[int, int]:
    """Return the data and metadata sizes. LVM's spare copy of the metadata is within `percent`."""
    share = group_size * percent // 100 // extent * extent
    least, most = _METADATA_SIZES
    metadata = in_extents(min(max(share // _DATA_PER_METADATA, least), most), extent)
    return max(0, share - 2 * metadata), metadata
