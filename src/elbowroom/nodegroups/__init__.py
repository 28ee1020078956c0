"""NodeGroups: adds, replaces, drains and removes nodes through a provider."""
