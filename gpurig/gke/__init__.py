"""What a GKE stack needs besides its planner and components: its shapes, the verify Job, and Kubernetes' API."""
