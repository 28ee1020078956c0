# Mirrored volumes on the empty NVMe disks of the selected nodes.
apiVersion: elbowroom.dev/v1alpha1
kind: DiskPool
metadata:
  name: mirrored
spec:
  volumeGroups:
    - name: mirrored
      nodeSelector:
        matchLabels: {example.com/disks: nvme}
      devices:
        paths: ["/dev/disk/by-id/nvme-*"]
  raid1: {copies: 2}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: mirrored
provisioner: lvm.elbowroom.dev
parameters:
  elbowroom.dev/pool: mirrored
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
