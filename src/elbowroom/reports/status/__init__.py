"""`elbowroom status`: how much capacity is left, and which wall comes next."""
