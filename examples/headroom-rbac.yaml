# What `elbowroom operator --parts headroom` needs, with its Lease and placeholders in kube-system.
apiVersion: v1
kind: ServiceAccount
metadata: {name: elbowroom, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: elbowroom-headroom}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [elbowroom.dev], resources: [headrooms, proportionalscalers], verbs: [list, watch]}
  - apiGroups: [elbowroom.dev]
    resources: [headrooms/status, proportionalscalers/status]
    verbs: [patch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  # The targets of ProportionalScalers. Add your own kinds.
  - apiGroups: [apps]
    resources: [deployments/scale, replicasets/scale, statefulsets/scale]
    verbs: [get, patch]
  - {apiGroups: [""], resources: [replicationcontrollers/scale], verbs: [get, patch]}
  # Without these, an edit to a target's replicas is reverted after ten seconds, not at once.
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: elbowroom-headroom}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: elbowroom-headroom}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: elbowroom-headroom, namespace: kube-system}
rules:
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  # Disk probes.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  # The daily history that `status` reads.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [elbowroom-history]
    verbs: [get, create, patch]
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [elbowroom]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: elbowroom-headroom, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: elbowroom-headroom}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
