# For a management cluster: what a workload cluster's operator needs there. Replace `default` with the
# namespace of your Cluster. The rights cover every Cluster in that namespace.
apiVersion: v1
kind: ServiceAccount
metadata: {name: elbowroom, namespace: default}
---
apiVersion: v1
kind: Secret
metadata:
  name: elbowroom-token
  namespace: default
  annotations: {kubernetes.io/service-account.name: elbowroom}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: elbowroom-cluster-api, namespace: default}
rules:
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters, machinedeployments], verbs: [get, list]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinesets, machines], verbs: [list]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments/scale], verbs: [patch]}
  # For the pre-drain hook, and to choose the Machine that a scale-down removes.
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [patch]}
  # The capacity of a machine template. Each provider has a kind of its own, so narrow this to yours.
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: elbowroom-cluster-api, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: elbowroom-cluster-api}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: default}]
