"""The provider that deploys CloudStack VMs itself (`spec.cloudstack`)."""
