# Replaces an overprovisioning chart: one placeholder of 2 CPU and 2 GiB for each node.
apiVersion: elbowroom.dev/v1alpha1
kind: Headroom
metadata: {name: per-node}
spec:
  placeholder:
    requests: {cpu: "2", memory: 2Gi}
  size:
    linear: {nodesPerReplica: 1}
