"""The node agent: runs LVM, and serves the CSI Node service to the kubelet."""
