"""The LVM tags in which a logical volume's state is kept."""

from collections.abc import Iterable

from elbowroom.api.common import GROUP

PREFIX = f"{GROUP}/"
# The LV has never been given to a user, so it holds no data and may be formatted.
BLANK = f"{PREFIX}blank"
# A copy that has never been given to a user, so its source holds all that it holds.
UNUSED = f"{PREFIX}unused-copy"
# Wiping has begun, so the LV must never be given to a user again.
REMOVING = f"{PREFIX}removing"
# The LV holds the extents that a volume is about to gain, while they are zeroed.
SCRATCH = f"{PREFIX}scratch"
SNAPSHOT = f"{PREFIX}snapshot"
# A thin pool that the agent made, and extends as its volume group grows.
THIN_POOL = f"{PREFIX}thin-pool"

# These are followed by a value.
CLUSTER = f"{PREFIX}cluster="
CLAIM = f"{PREFIX}claim="
COPY_OF = f"{PREFIX}copy-of="
# An adopted volume keeps its name in LVM, and is known to the cluster by this handle.
HANDLE = f"{PREFIX}handle="
MODE = f"{PREFIX}mode="
# The target of the move with this UID. It cannot be mounted until the tag is dropped.
INCOMING = f"{PREFIX}incoming="
# The source of a move, which cannot be mounted again. The value is `MOVE.RANDOM`.
SEALED = f"{PREFIX}sealed="
# The target equals the source that has this seal, and is not written again.
VERIFIED = f"{PREFIX}verified="
# A temporary snapshot of the volume with this handle, from which a move reads.
MOVE_SNAPSHOT_OF = f"{PREFIX}move-snapshot-of="
# `READ_IOPS:WRITE_IOPS:READ_BYTES:WRITE_BYTES`, each per second. 0 is no limit.
IO_LIMITS = f"{PREFIX}io-limits="

BLOCK, FILESYSTEM = f"{MODE}Block", f"{MODE}Filesystem"


def value(tags: Iterable[str], key: str) -> str:
    return min((tag.removeprefix(key) for tag in tags if tag.startswith(key)), default="")


def describes_contents(tag: str) -> bool:
    """Whether the tag says how to treat an LV's bytes, and so moves with them."""
    return tag in (BLANK, UNUSED, BLOCK, FILESYSTEM) or tag.startswith(COPY_OF)


def ours(tags: Iterable[str]) -> list[str]:
    return sorted(tag for tag in tags if tag.startswith(PREFIX))
