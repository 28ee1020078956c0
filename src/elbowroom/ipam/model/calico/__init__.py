"""Calico's own IPAM: its objects, and the pools that they describe."""
