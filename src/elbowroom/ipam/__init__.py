"""Node IPAM: allocates a podCIDR to each Node from the PodRanges."""
