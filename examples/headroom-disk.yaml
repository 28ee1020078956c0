# Holds 20% of the database nodes' requests in reserve, and keeps 100 GiB free on two of them.
apiVersion: elbowroom.dev/v1alpha1
kind: Headroom
metadata: {name: databases}
spec:
  placeholder:
    requests: {cpu: "1", memory: 8Gi}
  nodeSelector:
    matchLabels: {role: database}
  tolerations:
    - {key: role, value: database, effect: NoSchedule}
  size: {percentOfRequests: 20}
  disk: {pool: ssd, size: 100Gi, nodes: 2}
