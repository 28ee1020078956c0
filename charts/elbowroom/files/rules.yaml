# Each part's RBAC rules, by scope: the whole `cluster`, the release's `own` namespace, or a named
# namespace.
operator:
  own:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [elbowroom], verbs: [get, patch]}
    # The daily history that `status` reads.
    - {apiGroups: [""], resources: [configmaps], resourceNames: [elbowroom-history], verbs: [get, create, patch]}

addresses:
  cluster:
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
  kube-system:
    - {apiGroups: [""], resources: [pods], verbs: [list, watch]}

disks:
  cluster:
    - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch, patch]}
    # For the namespaceSelector of pods' anti-affinity.
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
    # On Kubernetes 1.31 the operator itself checks automatic PVC expansion against quotas.
    - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
    - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattributesclasses], verbs: [list, watch]}
    - apiGroups: [storage.k8s.io]
      resources: [csidrivers]
      resourceNames: [lvm.elbowroom.dev]
      verbs: [list, watch, create, patch]
    - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, watch, create, patch, delete]}
    - {apiGroups: [elbowroom.dev], resources: [diskpools, nodestorages], verbs: [list, watch]}
    - {apiGroups: [elbowroom.dev], resources: [diskpools/status, diskvolumes/status, nodestorages/status], verbs: [patch]}
    - {apiGroups: [elbowroom.dev], resources: [diskvolumes], verbs: [get, list, watch, create, patch, delete]}
    # Even with moves off: to say why a VolumeMove is refused, and to end one that had begun.
    - {apiGroups: [elbowroom.dev], resources: [volumemoves], verbs: [list, watch, patch]}
    - {apiGroups: [elbowroom.dev], resources: [volumemoves/status], verbs: [patch]}
    - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [list, watch, patch]}
    - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, patch]}
    - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [patch]}

moves:
  cluster:
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    # To tell whether a pod's template names its node.
    - {apiGroups: [""], resources: [pods], verbs: [get]}

agent:
  cluster:
    - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
    # These two lists tell whether an empty disk is another driver's.
    - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list]}
    - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
    - {apiGroups: [elbowroom.dev], resources: [diskpools], verbs: [list, watch]}
    - {apiGroups: [elbowroom.dev], resources: [diskvolumes], verbs: [get, list, watch]}
    # The admission policy narrows these two to the agent's own node.
    - {apiGroups: [elbowroom.dev], resources: [nodestorages], verbs: [list, watch, create, patch]}
    - {apiGroups: [elbowroom.dev], resources: [diskvolumes/status, nodestorages/status], verbs: [patch]}

headroom:
  cluster:
    - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
    - {apiGroups: [elbowroom.dev], resources: [headrooms, proportionalscalers], verbs: [list, watch]}
    - {apiGroups: [elbowroom.dev], resources: [headrooms/status, proportionalscalers/status], verbs: [patch]}
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
    # The targets of ProportionalScalers.
    - {apiGroups: [apps], resources: [deployments/scale, replicasets/scale, statefulsets/scale], verbs: [get, patch]}
    - {apiGroups: [""], resources: [replicationcontrollers/scale], verbs: [get, patch]}
    - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
    - {apiGroups: [""], resources: [replicationcontrollers], verbs: [list, watch]}
  own:
    - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
    # Disk probes.
    - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}

nodes:
  cluster:
    - {apiGroups: [elbowroom.dev], resources: [nodegroups], verbs: [get, list, watch, patch]}
    - {apiGroups: [elbowroom.dev], resources: [nodegroups/status], verbs: [patch]}
    - {apiGroups: [elbowroom.dev], resources: [diskpools], verbs: [get, create]}
    - {apiGroups: [elbowroom.dev], resources: [nodestorages], verbs: [list, watch]}
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
    - {apiGroups: [""], resources: [pods, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    # To start a new pod before a drain evicts the old one. The admission plug-in
    # OwnerReferencesPermissionEnforcement refuses that patch without `delete`.
    - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
    - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
    - {apiGroups: [elbowroom.dev], resources: [volumemoves], verbs: [list, watch, create, patch, delete]}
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
    - {apiGroups: [elbowroom.dev], resources: [podranges, diskpools, diskvolumes, headrooms], verbs: [list, watch]}
    - {apiGroups: [""], resources: [namespaces, limitranges], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csistoragecapacities], verbs: [list, watch]}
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
      resourceNames: [kubeadm-config, kube-proxy, kube-flannel-cfg, canal-config, calico-config, cilium-config]
      verbs: [list, watch]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      resourceNames: [elbowroom, node-ipam-controller]
      verbs: [list, watch]
  own:
    # To publish the disk capacity of template nodes for cluster-autoscaler.
    - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [create, patch, delete]}
    # The cloud's credentials.
    - {apiGroups: [""], resources: [secrets], verbs: [get]}
  kube-system:
    # Bootstrap tokens. RBAC cannot narrow this to a prefix of names.
    - {apiGroups: [""], resources: [secrets], verbs: [get, create, delete]}

cluster-api:
  cluster:
    - {apiGroups: [cluster.x-k8s.io], resources: [clusters, machinedeployments], verbs: [get, list]}
    - {apiGroups: [cluster.x-k8s.io], resources: [machinesets, machines], verbs: [list]}
    - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments/scale], verbs: [patch]}
    # For the pre-drain hook, and to choose the Machine that a scale-down removes.
    - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [patch]}
    # The capacity of a machine template. Each provider has a kind of its own.
    - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [get]}

certificates:
  own:
    - {apiGroups: [""], resources: [secrets], resourceNames: [elbowroom-authority], verbs: [list, watch, patch]}

webhook:
  cluster:
    - apiGroups: [admissionregistration.k8s.io]
      resources: [mutatingwebhookconfigurations]
      resourceNames: [elbowroom]
      verbs: [list, watch, patch]
