"""The CSI Controller and Identity services, and the CSI messages."""
