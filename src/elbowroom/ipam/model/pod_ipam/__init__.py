"""One interface to whatever gives pods their addresses: podCIDRs, or a CNI's own pools."""
