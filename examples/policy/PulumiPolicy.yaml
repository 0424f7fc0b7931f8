description: Limits on the cost, the GPUs and the SSH access of gpurig's machines.
runtime:
  name: python
  options:
    virtualenv: .venv
