"""The node autoscaler: sets the `replicas` of NodeGroups."""
