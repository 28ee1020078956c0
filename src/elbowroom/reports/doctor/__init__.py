"""`elbowroom doctor`: finds misconfigurations, and gives a fix for each."""
