"""The providers that create and delete the machines of a NodeGroup."""
