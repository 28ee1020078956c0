"""Reconciles Headrooms and ProportionalScalers."""
