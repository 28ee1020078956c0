"""Removes the walls that a growing Kubernetes cluster hits, and says which comes next."""

__version__ = "0.2.0"
