name: lab
description: Two GPU machines in two regions, on a network that the same program makes.
runtime:
  name: python
  options:
    virtualenv: .venv
config:
  gpu:
    default: L4
  # Before Pulumi 3.174, this label reportedly makes imports fail, and gpurig reattaches a kept data disk by import.
  gcp:addPulumiAttributionLabel:
    value: false
