"""Decides which NodeGroups scale up or down, from one snapshot. No I/O."""
