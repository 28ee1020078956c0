"""`elbowroom snapshot`: writes the fields that the reports read, and no others."""
