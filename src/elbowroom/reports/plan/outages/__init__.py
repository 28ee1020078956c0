"""Plans of drains and of lost nodes."""
