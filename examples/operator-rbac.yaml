# What `elbowroom operator --parts addresses` needs, with its Lease in kube-system.
apiVersion: v1
kind: ServiceAccount
metadata: {name: elbowroom, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: elbowroom-addresses}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [elbowroom.dev], resources: [podranges], verbs: [list, watch, patch]}
  - {apiGroups: [elbowroom.dev], resources: [podranges/status], verbs: [patch]}
  - {apiGroups: [networking.x-k8s.io], resources: [clustercidrs], verbs: [list, watch, patch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  # For the metrics of the Service range.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list]}
  # The remaining rules let it detect other allocators and CNI conflicts.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config, kube-proxy, kube-flannel-cfg, canal-config]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [elbowroom, node-ipam-controller]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: elbowroom-addresses}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: elbowroom-addresses}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: elbowroom, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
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
metadata: {name: elbowroom, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: elbowroom}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
