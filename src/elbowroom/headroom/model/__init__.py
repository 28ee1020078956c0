"""Computes how many placeholder pods a Headroom needs. No I/O."""
