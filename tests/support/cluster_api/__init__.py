"""Cluster API for tests: its real core controller or a stand-in, over the sandbox's machines."""
