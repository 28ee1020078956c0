"""Lets the cluster-autoscaler scale NodeGroups, as its externalgrpc cloud provider."""
