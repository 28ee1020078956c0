# Pod IPAM: allocates each node's podCIDR from PodRanges.
addresses:
  enabled: false
  # Service ranges that no podCIDR may overlap. Needed before Kubernetes 1.33, unless on kubeadm.
  serviceCIDRs: []

# Local LVM volumes for PVCs. Also runs the agent on every node.
disks:
  enabled: false
  # spread prefers the emptiest node, and pack the fullest.
  scoring: spread
  # Has no effect until the scheduler's configuration names it.
  extender:
    enabled: true
    # The common names of the client certificates that may call the extender over TLS.
    clients: ["system:kube-scheduler"]
    # The CA of those certificates, as PEM. Default: the cluster's CA.
    clientCA: ""
  # Marks pods that use Elbowroom PVCs, so that the scheduler sends only those to the extender.
  webhook:
    enabled: false
    namespaceSelector: {}
  # VolumeMoves. Each agent then listens for other agents, and the operator may evict pods.
  moves:
    enabled: false
    # How many moves run at once.
    maxAtOnce: 2
    # For a move that sets none. 0 is no limit.
    maxBytesPerSecond: 200Mi
    # TCP, from agent to agent on the pod network.
    port: 9256

# Placeholder pods, and ProportionalScalers.
headroom:
  enabled: false
  # More kinds for ProportionalScalers to scale, as {apiGroup: example.com, resource: widgets}.
  extraTargets: []

# NodeGroups on CloudStack or Cluster API, and their autoscaling.
nodes:
  enabled: false
  # The rights to scale MachineDeployments in this cluster. A management cluster grants its own.
  clusterAPI:
    enabled: false
  # The externalgrpc service, for groups with `scaling.by: ClusterAutoscaler`.
  clusterAutoscaler:
    enabled: false
    # A Secret with the service's tls.crt and tls.key, and the ca.crt of its clients.
    secretName: elbowroom-autoscaler-tls

image:
  # Where you pushed the image that the Dockerfile builds.
  repository: localhost/elbowroom
  # Default: the chart's appVersion.
  tag: ""
  # Overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of image pull Secrets.
  pullSecrets: []

# The API server's real address. The `kubernetes` Service may not work on a node without a
# podCIDR. In kube-system of a kubeadm cluster it defaults to the address that kube-proxy uses.
apiServer:
  host: ""
  port: 6443

operator:
  replicas: 2
  # auto means true with addresses.enabled: a node without a podCIDR runs only host-network pods.
  hostNetwork: auto
  # For rollouts. auto means 0, or 100% on the host network, where a new pod may need an old pod's
  # ports. Set 1 there if you have at least as many nodes as replicas.
  maxUnavailable: auto
  ports: {http: 9251, extender: 9252, webhook: 9253, autoscaler: 9254}
  priorityClassName: system-cluster-critical
  # No CPU limit: a throttled leader can lose its Lease.
  resources:
    # All parts take about 500Mi at 5,000 nodes and 150,000 pods.
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  nodeSelector: {kubernetes.io/os: linux}
  # Added to the built-in tolerations for control plane nodes and nodes without a network.
  tolerations: []
  # Default: prefer different nodes, and control plane nodes.
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []

agent:
  kubeletDir: /var/lib/kubelet
  # Lets LVM load the modules for thin pools and RAID. Empty: the node loads them itself.
  kernelModulesDir: /lib/modules
  # The host's cgroup v2 tree, in which the agent sets IO limits. Empty: no limit is enforced.
  cgroupDir: /sys/fs/cgroup
  lvm:
    # The host's LVM configuration, whose filters and devices file the agent honours. Empty: none.
    hostConfigDir: /etc/lvm
    # LVM filter patterns that are tried before the host's, such as ["r|^/dev/drbd|"].
    globalFilter: []
  port: 9255
  maxUnavailable: 10%
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []

# The TLS certificate of the webhook and the extender.
certificates:
  # Who issues it: operator, certManager (see issuerRef) or secret (see secretName).
  source: operator
  # An issuer that fills in ca.crt, such as {kind: ClusterIssuer, name: internal}.
  # Default: a CA that the chart declares.
  issuerRef: {}
  # A Secret with tls.crt, tls.key and ca.crt, for elbowroom.NAMESPACE.svc as server and client.
  secretName: ""
  # That ca.crt again, as PEM, for the webhook's registration.
  caBundle: ""

crds:
  # The CRDs are upgraded with the chart, and stay when it is uninstalled.
  install: true

# Both need the Prometheus Operator's CRDs.
monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}

# More namespaces where only administrators write, and where a CNI, an allocator or an autoscaler
# may run. The release's own, kube-system and a few usual ones need not be listed.
trustedNamespaces: []

logLevel: info
