"""Read-only reports from one snapshot of a cluster."""
