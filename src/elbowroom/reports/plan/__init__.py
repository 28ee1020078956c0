"""`elbowroom plan`: whether a change fits, and which wall stops it."""
