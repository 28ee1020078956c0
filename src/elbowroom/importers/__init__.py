"""`elbowroom import`: converts other tools' configuration to Elbowroom's kinds."""
