"""A snapshot of a cluster, and the terms that every package uses to describe it."""
