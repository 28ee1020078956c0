"""Provisions, resizes, snapshots and deletes volumes, and publishes free capacity."""
