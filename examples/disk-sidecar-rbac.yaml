# What the stock CSI sidecars need beyond disk-rbac.yaml. They run in the operator's pod, as its account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: elbowroom-sidecars}
rules:
  - {apiGroups: [""], resources: [events], verbs: [patch]}
  # csi-provisioner
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [update]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattributesclasses], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, update]}
  # csi-provisioner --enable-capacity
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [get, update]}
  # csi-snapshotter
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents, volumesnapshotcontents/status]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: elbowroom-sidecars}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: elbowroom-sidecars}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
