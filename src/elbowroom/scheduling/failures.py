"""The result of a filter: a code and figures. `FilterFailure.reason` puts it into English."""

import enum
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from elbowroom.cluster import wording
from elbowroom.cluster.walls import Blocker, FailureRank, Wall

_UNWANTED, _UNFIT, _FULL = FailureRank.UNWANTED, FailureRank.UNFIT, FailureRank.FULL
_BARRED, _WAITING = FailureRank.BARRED, FailureRank.WAITING


class Code(enum.Enum):
    """Each code has a wall, a rank, and a phrase that follows a node's name."""

    NodeLost = "nodes", _UNWANTED, "is lost"
    NodeNameMismatch = "placement", _UNWANTED, "is not the pod's nodeName {node}"
    NodeSelectorMismatch = "placement", _UNWANTED, "lacks the label {key}={value}"
    NodeAffinityMismatch = "placement", _UNWANTED, "is outside the pod's node affinity"
    Unschedulable = "placement", _UNWANTED, "is cordoned"
    UntoleratedTaint = "placement", _UNWANTED, "has the taint {key}:{effect}"
    NotReady = "nodes", _UNFIT, "is not ready"

    InsufficientCPU = "cpu", _FULL, "has too little CPU"
    InsufficientMemory = "memory", _FULL, "has too little memory"
    TooManyPods = "pods", _FULL, "has no free pod slot"
    InsufficientEphemeralStorage = "disk", _FULL, "has too little ephemeral storage"
    InsufficientHugePages = "memory", _FULL, "has too little {resource}"
    NoHugePages = "memory", _UNFIT, "has no {resource}"
    InsufficientResource = "placement", _FULL, "has too little {resource}"
    NoSuchResource = "placement", _UNFIT, "has no {resource}"
    HostPortInUse = "placement", _BARRED, "has host port {port} in use"

    NoPodCIDR = "addresses", _WAITING, "has no podCIDR"
    PodCIDRFull = "addresses", _BARRED, "has a podCIDR with addresses for only {addresses:pod}"
    # Under a CNI with pools of its own.
    NoAddress = "addresses", _WAITING, "has no address for the pod ({cause})"
    BlockLimit = "addresses", _BARRED, "has no address for the pod, as {cause}"
    NoAddressPool = "addresses", _UNFIT, "has no pool for the pod ({cause})"

    NoTopologyLabel = "placement", _UNWANTED, "lacks the label {key}"
    PodAntiAffinity = "placement", _BARRED, "is ruled out by pod anti-affinity over {key}"
    PodAffinity = "placement", _BARRED, "is ruled out by pod affinity over {key}"
    TopologySpread = "placement", _BARRED, "would exceed the maxSkew of {maxSkew} over {key}"

    VolumeNodeConflict = "volumes", _UNFIT, "cannot reach the volume of claim {claim}"
    TopologyNotAllowed = "volumes", _UNFIT, "is outside the allowedTopologies of class {class}"
    NoDiskInPool = "disk", _UNFIT, "has no disk in pool {pool}"
    ClaimUsedByPod = "volumes", _UNFIT, "cannot use claim {claim}, which serves one pod"
    ClaimUsedOnNode = "volumes", _UNFIT, "cannot use claim {claim}, which serves one node"
    InsufficientPoolSpace = "disk", _FULL, "has no room for {volumes}"
    InsufficientStorage = "disk", _FULL, "has no room for {needed:bytes} of class {class}"
    NoMatchingVolume = "disk", _FULL, "has no free PV of {needed:bytes} for claim {claim}"
    TooManyVolumes = "volumes", _FULL, "cannot attach more than {limit:volume} of {driver}"

    # These hold for every node, so they are a `PendingPod.cause`, and each phrase is a clause.
    ClaimNotFound = "volumes", _UNFIT, "claim {namespace}/{claim} does not exist"
    ClaimTerminating = "volumes", _UNFIT, "claim {claim} is being deleted"
    ClaimNotOwned = "volumes", _UNFIT, "claim {claim} was not made for this pod"
    ClaimInvalid = "volumes", _UNFIT, "claim {claim}: {problem}"
    ClassNotFound = "volumes", _UNFIT, "StorageClass {class} does not exist"
    VolumeNotFound = "volumes", _UNFIT, "volume {volume} does not exist"
    VolumeMoving = "volumes", _UNFIT, "a VolumeMove is switching claim {claim} to another node"
    VolumeMismatch = "volumes", _UNFIT, "claim {claim} names volume {volume}, which {problem}"
    ClaimHasNoClass = (
        "volumes",
        _UNFIT,
        "claim {claim} has no StorageClass, and no free PV matches it",
    )
    ClaimUnbound = "volumes", _UNFIT, "no free PV of class {class} matches claim {claim}: {problem}"

    def __init__(self, wall: Wall, rank: FailureRank, phrase: str) -> None:
        self.wall, self.rank, self.phrase = wall, rank, phrase


class FilterFailure(NamedTuple):
    code: Code
    # CPU is in millicores, and memory and storage are in bytes.
    details: Mapping[str, str | int] = MappingProxyType({})

    @property
    def wall(self) -> Wall:
        return self.code.wall

    @property
    def rank(self) -> FailureRank:
        return self.code.rank

    @property
    def reason(self) -> str:
        """The phrase that follows the node's name, such as "has too little CPU"."""
        figures = {key: _Figure(x) if isinstance(x, int) else x for key, x in self.details.items()}
        return self.code.phrase.format_map(figures)

    @property
    def blocker(self) -> Blocker:
        return Blocker(self.wall, self.reason, self.rank)


class _Figure(int):
    """A number that a phrase formats as `{x}`, as `{x:bytes}`, or with a noun as `{x:pod}`."""

    def __format__(self, unit: str) -> str:
        if unit == "bytes":
            return wording.size(int(self))
        return wording.counted(int(self), unit) if unit else str(int(self))
