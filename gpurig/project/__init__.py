"""Creates a user's own project, outside gpurig's checkout."""
