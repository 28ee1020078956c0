"""The CSI Controller and Identity services."""
