"""Computes what a PVC needs, and how much space each node has left. No I/O."""
