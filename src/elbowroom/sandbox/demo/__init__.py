"""`elbowroom demo`. Each chapter runs in its own sandbox, and checks each result that it shows."""
