"""Keeps spare capacity with placeholder pods and disk probes, and runs ProportionalScalers."""
