# Three nodes with a data disk and SSH, and one VM of your own. It works unchanged in a sandbox that
# has a PodRange. The group creates the DiskPool "ssd", but no StorageClass: see disk-pool.yaml.
apiVersion: elbowroom.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  replicas: 3
  nodeTemplate:
    labels: {node-role.kubernetes.io/worker: ""}
    maxPods: 110
    disks: [{pool: ssd, size: 200Gi, diskOffering: local-ssd}]
  cloudstack:
    credentialsSecret: cloudstack
    zone: zone-1
    network: k8s
    serviceOffering: medium
    template: ubuntu-k8s
    sshKeyPair: admin
    ssh: {publicIP: 203.0.113.7, firstPort: 2222, sourceCIDRs: [198.51.100.0/24]}
    externalNodes: [gpu-box]
