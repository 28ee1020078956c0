"""The ids of the findings, for `--ignore`."""

from collections.abc import Sequence

from elbowroom.cluster import wording
from elbowroom.kube.errors import BadInput

_IDS = """
address-of-missing-pod agent-failing allocator-needs-pod-network autoscaler-ignores-placeholders
autoscaler-misses-new-disks block-of-missing-node block-outside-cluster-cidr block-overlaps-machines
block-overlaps-services block-too-small budget-blocks-drain calico-pool cilium-native-routing
cilium-strict-encryption claim-bypasses-scheduler claim-cannot-bind claim-cannot-grow claim-refused
claim-stranded claim-waits claims-on-different-nodes class-binds-at-once class-invalid
class-without-capacity class-without-pool cloud-may-allocate cloud-routes cni-ignores-blocks
disk-degraded driver-misconfigured expendable-pods-hide-shortage flannel-family-disabled
flannel-family-missing flannel-network group-beyond-addresses group-joins-cks group-not-ready
group-provider-id group-warning headroom-cannot-shrink headroom-not-ready hook-orphaned
kindnet-pod-subnet kube-proxy-cluster-cidr kubeadm-would-allocate masquerade-range
network-policy-range node-at-block-limit node-without-block object-unreadable operator-not-running
orphaned-volumes overlapping-blocks overlapping-pools placeholder-blocks-scale-down
placeholder-fits-no-node placeholder-not-preemptible placeholders-pending pod-tied-to-node pod-waits
pool-not-ready range-invalid range-overlaps-machines range-overlaps-services range-selector-terms
range-terminating released-pod-terminating scaler-not-ready service-range-full service-range-unknown
setting-rejected thin-pool-near-full two-allocators two-scalers uninstall-class
uninstall-cluster-cidr-lacks-family uninstall-finalizer uninstall-hook uninstall-logical-volumes
uninstall-move uninstall-no-allocator uninstall-node-marked uninstall-node-outside-cluster-cidrs
uninstall-node-outside-range uninstall-placeholders uninstall-released-pod uninstall-scaling
uninstall-shared-block uninstall-vms uninstall-volume volume-failed volume-lost volume-stranded
"""
ALL = _IDS.split()


def checked(ids: Sequence[str]) -> Sequence[str]:
    for id in ids:
        if id not in ALL:
            raise BadInput(f"--ignore: no finding has the id {id}{wording.did_you_mean(id, ALL)}")
    return ids
