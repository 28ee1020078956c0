"""`elbowroom why`: why one object waits, and the fix."""
