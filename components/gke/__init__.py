"""A GKE cluster with a pool of GPU nodes."""
