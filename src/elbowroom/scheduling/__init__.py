"""A simulation of kube-scheduler: whether a pod can run on a node, and why not."""
