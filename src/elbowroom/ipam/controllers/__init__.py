"""Writes podCIDRs to Nodes, and the status of PodRanges."""
