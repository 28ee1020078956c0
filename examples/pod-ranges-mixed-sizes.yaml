# One /20, split into /26 podCIDRs for small nodes and /24 podCIDRs for the rest.
apiVersion: elbowroom.dev/v1alpha1
kind: PodRange
metadata:
  name: range-3
spec:
  ipv4: {cidr: 10.3.0.0/20, nodeMaskSize: 24}
---
apiVersion: elbowroom.dev/v1alpha1
kind: PodRange
metadata:
  name: range-3-small
spec:
  ipv4: {cidr: 10.3.0.0/20, nodeMaskSize: 26}
  nodeSelector:
    matchLabels: {node.kubernetes.io/instance-type: small}
