"""Copies a volume from one agent to another, as `spec.transfer` of its DiskVolume asks."""
