"""What a GKE stack needs besides its planner and components: the verify Job, a kubeconfig and Kubernetes' API."""
