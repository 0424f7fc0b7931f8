"""Ways in for other tools: an ssh config, and tunnels."""
