# Autoscales from 0 to 20 nodes. It works unchanged in a sandbox that has a PodRange.
apiVersion: elbowroom.dev/v1alpha1
kind: NodeGroup
metadata: {name: elastic}
spec:
  scaling: {min: 0, max: 20, by: Elbowroom, settleSeconds: 600}
  rollout: {maxSurge: 2}
  cloudstack:
    credentialsSecret: cloudstack
    zone: zone-1
    network: k8s
    serviceOffering: medium
    template: ubuntu-k8s
