# All that `elbowroom status`, `plan`, `why`, `doctor`, `snapshot` and `import` read. No Secrets.
apiVersion: v1
kind: ServiceAccount
metadata: {name: elbowroom-reader, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: elbowroom-reader}
rules:
  # Only `status --watch` needs the verb watch.
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumes, persistentvolumeclaims, namespaces, limitranges]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas, replicationcontrollers, events]
    verbs: [list]
  - apiGroups: [elbowroom.dev]
    resources:
      [podranges, diskpools, diskvolumes, nodestorages, headrooms, proportionalscalers, nodegroups]
    verbs: [list, watch]
  - {apiGroups: [elbowroom.dev], resources: [volumemoves], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csistoragecapacities, csinodes, volumeattachments, volumeattributesclasses]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  # Needed even without these CRDs, because a 403 does not reveal whether a kind exists.
  - {apiGroups: [networking.x-k8s.io], resources: [clustercidrs], verbs: [list, watch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list]}
  - apiGroups: [crd.projectcalico.org]
    resources: [ippools, ipamblocks, ipamconfigs, ipreservations]
    verbs: [list, watch]
  - apiGroups: [projectcalico.org]
    resources: [ippools, ipamblocks, ipamconfigurations, ipreservations]
    verbs: [list, watch]
  - {apiGroups: [cilium.io], resources: [ciliumnodes, ciliumpodippools], verbs: [list, watch]}
  - {apiGroups: [crd.projectcalico.org, projectcalico.org], resources: [blockaffinities], verbs: [list]}
  - {apiGroups: [operator.tigera.io], resources: [installations], verbs: [list, watch]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [elbowroom, node-ipam-controller]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - kubeadm-config
      - kube-proxy
      - kube-flannel-cfg
      - canal-config
      - calico-config
      - cilium-config
      - ip-masq-agent
      - elbowroom-history
    verbs: [list, watch]
  # For `import cpa`. Add the names that your autoscalers have in --configmap.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [dns-autoscaler, kube-dns-autoscaler, overprovisioning-autoscaler]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: elbowroom-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: elbowroom-reader}
subjects:
  - {kind: ServiceAccount, name: elbowroom-reader, namespace: kube-system}
