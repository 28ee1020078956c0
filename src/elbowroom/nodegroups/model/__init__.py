"""Validates a NodeGroup, describes its nodes, and orders them for removal. No I/O."""
