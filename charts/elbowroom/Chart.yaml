apiVersion: v2
name: elbowroom
description: Removes the walls that a growing Kubernetes cluster hits, and says which comes next
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
keywords: [ipam, lvm, csi, autoscaling, cloudstack]
