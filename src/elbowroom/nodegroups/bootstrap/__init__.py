"""What a new VM needs for `kubeadm join`: discovery data, a token and user data."""
