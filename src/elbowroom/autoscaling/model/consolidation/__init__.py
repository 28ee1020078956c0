"""Decides which nodes can go because their pods fit elsewhere, and each step of their removal."""
