# Scales the MachineDeployment prod/md-0 from zero, and moves volumes off a node before it goes.
apiVersion: elbowroom.dev/v1alpha1
kind: NodeGroup
metadata: {name: md-0}
spec:
  scaling: {min: 0, max: 10}
  localVolumes: Move
  # Describes the disk that each machine has. Cluster API's template creates it.
  nodeTemplate:
    disks: [{pool: ssd, size: 200Gi}]
  clusterAPI:
    machineDeployment: md-0
    namespace: prod
    # Leave this out if the MachineDeployment is in this cluster.
    kubeconfigSecret: management
