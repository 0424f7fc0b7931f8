"""gpurig against Ansible and pyinfra, and against itself. docs/speed.md has the method."""
