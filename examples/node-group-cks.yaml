# Scales the workers of a CKS cluster, and repairs their SSH rules.
apiVersion: elbowroom.dev/v1alpha1
kind: NodeGroup
metadata: {name: prod}
spec:
  replicas: 2
  cks: {cluster: prod, credentialsSecret: cloudstack}
