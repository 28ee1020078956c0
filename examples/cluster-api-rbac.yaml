# Add this to node-group-rbac.yaml for groups whose MachineDeployment is in this cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: elbowroom-cluster-api}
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
kind: ClusterRoleBinding
metadata: {name: elbowroom-cluster-api}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: elbowroom-cluster-api}
subjects: [{kind: ServiceAccount, name: elbowroom, namespace: kube-system}]
