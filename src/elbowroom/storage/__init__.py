"""Local LVM volumes: the CSI driver, its controllers, and the node agent."""
