# What the operator needs beyond disk-rbac.yaml to move volumes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: elbowroom-moves}
rules:
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # To tell whether a pod's template names its node.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: elbowroom-moves}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: elbowroom-moves}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
