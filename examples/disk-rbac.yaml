# What the disks part needs beyond operator-rbac.yaml, and what the agent needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: elbowroom-disks}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch, patch]}
  # For the namespaceSelector of pods' anti-affinity.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  # On Kubernetes 1.31 the operator itself checks automatic PVC expansion against quotas.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattributesclasses], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    resourceNames: [lvm.elbowroom.dev]
    verbs: [list, watch, create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list, watch, create, patch, delete]
  - {apiGroups: [elbowroom.dev], resources: [diskpools, nodestorages], verbs: [list, watch]}
  - apiGroups: [elbowroom.dev]
    resources: [diskpools/status, diskvolumes/status, nodestorages/status]
    verbs: [patch]
  - apiGroups: [elbowroom.dev]
    resources: [diskvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [elbowroom.dev], resources: [volumemoves], verbs: [list, watch, patch]}
  - {apiGroups: [elbowroom.dev], resources: [volumemoves/status], verbs: [patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, watch, patch]}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, patch]
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: elbowroom-disks}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: elbowroom-disks}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: elbowroom-agent, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: elbowroom-agent}
rules:
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [elbowroom.dev], resources: [diskpools], verbs: [list, watch]}
  - {apiGroups: [elbowroom.dev], resources: [diskvolumes], verbs: [get, list, watch]}
  - {apiGroups: [elbowroom.dev], resources: [nodestorages], verbs: [list, watch, create, patch]}
  - apiGroups: [elbowroom.dev]
    resources: [diskvolumes/status, nodestorages/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: elbowroom-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: elbowroom-agent}
subjects: [{kind: ServiceAccount, name: elbowroom-agent, namespace: kube-system}]
