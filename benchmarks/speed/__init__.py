"""gpurig against Ansible and pyinfra, and against itself. docs/evidence.md has the method."""
