apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: topolvm.io
parameters: {csi.storage.k8s.io/fstype: xfs, topolvm.io/colour: red}
reclaimPolicy: Retain
mountOptions: [noatime]
allowVolumeExpansion: true
allowedTopologies:
  - matchLabelExpressions: [{key: topology.topolvm.io/node, values: [n1]}]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: safe}
provisioner: topolvm.cybozu.com
volumeBindingMode: WaitForFirstConsumer
parameters:
  topolvm.cybozu.com/device-class: ssd
  topolvm.cybozu.com/lvcreate-option-class: safe
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: nfs}
provisioner: nfs.csi.k8s.io
