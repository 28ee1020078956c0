"""Decides which podCIDR a Node gets, and whether allocating it is safe. No I/O."""
