# What `elbowroom operator --parts nodes` needs, with its Lease and credentials in kube-system.
apiVersion: v1
kind: ServiceAccount
metadata: {name: elbowroom, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: elbowroom-nodes}
rules:
  - {apiGroups: [elbowroom.dev], resources: [nodegroups], verbs: [get, list, watch, patch]}
  - {apiGroups: [elbowroom.dev], resources: [nodegroups/status], verbs: [patch]}
  - {apiGroups: [elbowroom.dev], resources: [diskpools], verbs: [get, create]}
  - {apiGroups: [elbowroom.dev], resources: [nodestorages], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  - apiGroups: [""]
    resources: [pods, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  # To start a new pod before a drain evicts the old one. The admission plug-in
  # OwnerReferencesPermissionEnforcement refuses that patch without `delete`.
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
  - apiGroups: [elbowroom.dev]
    resources: [volumemoves]
    verbs: [list, watch, create, patch, delete]
  # To delete the PVCs that a user has given up with a node, and their records.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, patch, delete]}
  - {apiGroups: [elbowroom.dev], resources: [diskvolumes, nodestorages], verbs: [delete]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [nodegroups.elbowroom.dev]
    verbs: [get]
  # The autoscaler reads the rest to tell which pods fit a new node, and if it gets a podCIDR.
  - apiGroups: [elbowroom.dev]
    resources: [podranges, diskpools, diskvolumes, headrooms]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [namespaces, limitranges], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csistoragecapacities]
    verbs: [list, watch]
  - {apiGroups: [storage.k8s.io], resources: [csinodes, volumeattachments, volumeattributesclasses], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  # For the metrics of the Service range.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list]}
  - {apiGroups: [networking.x-k8s.io], resources: [clustercidrs], verbs: [list, watch]}
  - apiGroups: [crd.projectcalico.org]
    resources: [ippools, ipamblocks, ipamconfigs, ipreservations]
    verbs: [list, watch]
  - apiGroups: [projectcalico.org]
    resources: [ippools, ipamblocks, ipamconfigurations, ipreservations]
    verbs: [list, watch]
  - {apiGroups: [cilium.io], resources: [ciliumnodes, ciliumpodippools], verbs: [list, watch]}
  - {apiGroups: [operator.tigera.io], resources: [installations], verbs: [list, watch]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      [kubeadm-config, kube-proxy, kube-flannel-cfg, canal-config, calico-config, cilium-config]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [elbowroom, node-ipam-controller]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: elbowroom-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: elbowroom-nodes}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: elbowroom-nodes, namespace: kube-system}
rules:
  # Bootstrap tokens, and the credentials. RBAC cannot narrow this to a prefix of names.
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, delete]}
  # To publish the disk capacity of template nodes for cluster-autoscaler.
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [create, patch, delete]}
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
metadata: {name: elbowroom-nodes, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: elbowroom-nodes}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
