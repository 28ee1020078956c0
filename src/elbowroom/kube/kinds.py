"""Kubernetes' built-in kinds, to tell a misspelt or removed kind from a custom one."""

import difflib
import functools
import unicodedata

# The kinds of each stable API version, from Kubernetes 1.31 on.
BUILT_IN = {
    "v1": "Binding ComponentStatus Config ConfigMap Endpoints Event LimitRange Namespace Node"
    " PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota"
    " Secret Service ServiceAccount Status",
    "admissionregistration.k8s.io/v1": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding"
    " MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding"
    " ValidatingWebhookConfiguration",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apiregistration.k8s.io/v1": "APIService",
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "batch/v1": "CronJob Job",
    "certificates.k8s.io/v1": "CertificateSigningRequest",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "events.k8s.io/v1": "Event",
    "flowcontrol.apiserver.k8s.io/v1": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io/v1": "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR",
    "node.k8s.io/v1": "RuntimeClass",
    "policy/v1": "Eviction PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "resource.k8s.io/v1": "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment"
    " VolumeAttributesClass",
}
# These became stable after 1.31, so a cluster may serve them in a beta version.
_RECENT = {"IPAddress", "ServiceCIDR", "VolumeAttributesClass"}
_RECENT |= {"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"}
_RECENT |= {*BUILT_IN["resource.k8s.io/v1"].split()}
_ALSO_SERVED = {"autoscaling/v1"}
_SIMILAR_KIND, _SIMILAR_GROUP = 0.75, 0.85

# An apiVersion and a kind.
Kind = tuple[str, str]
_KINDS = tuple((version, kind) for version, kinds in BUILT_IN.items() for kind in kinds.split())


@functools.lru_cache(maxsize=1024)
def problem(
    api_version: str, kind: str, custom: tuple[Kind, ...] = (), *, any_version: bool = False
) -> str | None:
    """Say what to write if the kind is misspelt or no longer served. Other kinds give None.

    `custom` adds known kinds. `any_version` accepts a known kind in an older version of its group.
    """
    known, group = (*_KINDS, *custom), _group(api_version)
    if served := [version for version, each in known if (_group(version), each) == (group, kind)]:
        if any_version or api_version in (*served, *_ALSO_SERVED) or kind in _RECENT:
            return None
        return f"{kind} is not served in {api_version}: use apiVersion {served[0]}"
    if kind == "PodSecurityPolicy" and group in ("policy", "extensions"):
        return None if any_version else f"{kind} was removed in Kubernetes 1.25: leave it out"
    if meant := _meant(group, kind, known):
        return f"unknown kind {kind!r} in {api_version}: did you mean {meant[1]} in {meant[0]}?"
    return None


def _meant(group: str, kind: str, known: tuple[Kind, ...]) -> Kind | None:
    # A custom resource's group has a dot, so a group without one is built in or wrong.
    if "." not in group or any(_group(version) == group for version, _ in _KINDS):
        in_reach = [each for each in known if _plain(each[1]) == _plain(kind)]
    else:
        in_reach = []
    if not in_reach:
        in_reach = [
            each
            for each in known
            if _similarity(group, _group(each[0])) >= _SIMILAR_GROUP
            or ("." not in group and "." not in _group(each[0]))
        ]
    best = max(in_reach, key=lambda each: _similarity(kind, each[1]), default=None)
    return best if best and _is_typo(kind, best[1]) else None


def _is_typo(written: str, kind: str) -> bool:
    """Whether the two differ by a few letters. A newer kind may add a word: LeaseCandidate."""
    ours, theirs = _plain(written), _plain(kind)
    is_near = _similarity(written, kind) >= _SIMILAR_KIND or sorted(ours) == sorted(theirs)
    return is_near and abs(len(ours) - len(theirs)) <= 2


def _similarity(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, _plain(one)[:100], _plain(other)).ratio()


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
