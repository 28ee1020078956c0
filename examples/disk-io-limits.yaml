# A StorageClass whose volumes have IO limits, and a VolumeAttributesClass that raises two of them.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: ssd-limited
provisioner: lvm.elbowroom.dev
parameters:
  elbowroom.dev/pool: ssd
  elbowroom.dev/read-iops: "1000"
  elbowroom.dev/write-iops: "500"
  elbowroom.dev/read-bytes-per-second: 200Mi
  elbowroom.dev/write-bytes-per-second: 100Mi
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
# Needs Kubernetes 1.34.
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: fast
driverName: lvm.elbowroom.dev
parameters:
  elbowroom.dev/read-iops: unlimited
  elbowroom.dev/write-iops: "2000"
