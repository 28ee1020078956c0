"""The kube-scheduler extender, and the admission webhook that sends pods to it."""
