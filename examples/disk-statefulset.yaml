# Each pod's two PVCs are admitted on one node together. Try it in a sandbox, after
# `elbowroom sandbox add-nodes 3 --disk ssd=50Gi`.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: db
          image: busybox
          command: [sleep, infinity]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: log, mountPath: /log}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: ssd
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 30Gi}}
    - metadata: {name: log}
      spec:
        storageClassName: ssd
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
