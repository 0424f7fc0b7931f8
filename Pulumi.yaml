name: gpurig
description: A short stack file in, a verified GPU machine out.
runtime:
  name: python
  options:
    # Otherwise Pulumi may take a uv.lock or poetry.lock for that of this program.
    toolchain: pip
    virtualenv: .venv
stackConfigDir: stacks
config:
  # Before Pulumi 3.174, this label reportedly makes imports fail, and gpurig reattaches a kept data disk by import.
  gcp:addPulumiAttributionLabel:
    value: false
