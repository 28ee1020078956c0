apiVersion: v1
kind: ConfigMap
metadata: {name: overprovisioning-autoscaler, namespace: default}
data:
  linear: '{"coresPerReplica": 8, "Min": 2, "colour": "red"}'
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: overprovisioning-autoscaler, namespace: default}
spec:
  selector: {matchLabels: {app: autoscaler}}
  template:
    metadata: {labels: {app: autoscaler}}
    spec:
      containers:
        - name: autoscaler
          image: example.test/cluster-proportional-autoscaler-amd64:1
          args:
            - --configmap=overprovisioning-autoscaler
            - --target=Deployment/spare,deployment/dns
            - --nodelabels=pool=web,zone in (a, b),!spot
            - '--default-params={"linear": {"nodesPerReplica": 3}}'
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: spare, namespace: default}
spec:
  selector: {matchLabels: {app: spare}}
  template:
    metadata: {labels: {app: spare}}
    spec:
      nodeSelector: {pool: web}
      tolerations: [{key: web, operator: Exists}]
      containers:
        - name: pause
          image: example.test/pause:3
          resources: {requests: {cpu: 500m}, limits: {cpu: "1", memory: 2Gi}}
