"""The provisioners that create volumes on demand outside the nodes, and publish no free space."""

from elbowroom.kube.objects.storage import StorageClass

# A volume is in one zone or region, and is attached to a node.
_CLOUD_DISKS = (
    *("ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "kubernetes.io/aws-ebs"),
    *("pd.csi.storage.gke.io", "kubernetes.io/gce-pd"),
    *("disk.csi.azure.com", "kubernetes.io/azure-disk"),
    *("cinder.csi.openstack.org", "csi.cloudstack.apache.org", "csi.hetzner.cloud"),
    *("dobs.csi.digitalocean.com", "linodebs.csi.linode.com"),
)
# Every node can mount a volume. These are suffixes, because Rook puts its namespace in front.
_MOUNTED_ANYWHERE = (
    *("rbd.csi.ceph.com", "cephfs.csi.ceph.com"),
    *("nfs.csi.k8s.io", "smb.csi.k8s.io", "nfs-subdir-external-provisioner"),
    *("efs.csi.aws.com", "file.csi.azure.com", "filestore.csi.storage.gke.io"),
)


def provisions(storage_class: StorageClass) -> bool:
    """Whether the class's volumes take no space on any node."""
    return storage_class.provisioner.endswith((*_CLOUD_DISKS, *_MOUNTED_ANYWHERE))


def reaches_every_node(storage_class: StorageClass) -> bool:
    """Whether a volume suits any node, even if it is created before its pod is scheduled."""
    return (
        storage_class.provisioner.endswith(_MOUNTED_ANYWHERE)
        and not storage_class.allowed_topologies
    )
