"""The provider that scales a Cluster API MachineDeployment (`spec.clusterAPI`)."""
