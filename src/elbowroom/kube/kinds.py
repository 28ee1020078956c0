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
# A longer kind may have two wrong letters.
_SHORT_KIND = 6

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
    """Return the known kind that is nearest in spelling, if any is near."""
    # A custom resource's group has a dot, so a group without one is built in or wrong.
    is_built_in = "." not in group or any(_group(version) == group for version, _ in _KINDS)
    near = [
        (wrong, _group(version) != group, (version, each))
        for version, each in known
        if (wrong := _wrong_letters(kind, each)) <= (1 if len(each) <= _SHORT_KIND else 2)
        and (is_built_in or _is_near_group(group, _group(version)))
    ]
    return min(near)[-1] if near else None


def _is_near_group(written: str, group: str) -> bool:
    """Whether the two differ by a letter, or as example.io does from example.dev."""
    domains = [each.split(".")[:-1] for each in (written, group)]
    is_same_name = domains[0] == domains[1] and len(domains[0]) == 1
    return is_same_name or _wrong_letters(written, group) <= 1


def _wrong_letters(written: str, right: str) -> int:
    """Count the letters that are missing, added or moved. Case and punctuation do not count."""
    one, other = _plain(written)[:100], _plain(right)
    blocks = difflib.SequenceMatcher(None, one, other).get_matching_blocks()
    return max(len(one), len(other)) - sum(each.size for each in blocks)


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
