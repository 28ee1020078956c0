"""Runs the autoscaling decision, and writes its result to the NodeGroups."""
