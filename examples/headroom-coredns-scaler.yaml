# Scales CoreDNS with the cluster. Replaces a dns-autoscaler Deployment and its ConfigMap.
apiVersion: elbowroom.dev/v1alpha1
kind: ProportionalScaler
metadata: {name: coredns, namespace: kube-system}
spec:
  target: {kind: Deployment, name: coredns}
  size:
    linear: {coresPerReplica: 256, nodesPerReplica: 16, preventSinglePointFailure: true}
