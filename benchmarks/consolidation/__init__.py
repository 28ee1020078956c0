"""Consolidation beside cluster-autoscaler, Karpenter and a lower bound."""
