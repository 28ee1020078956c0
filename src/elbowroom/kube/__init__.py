"""A Kubernetes client and controller runtime, independent of the rest of Elbowroom."""
