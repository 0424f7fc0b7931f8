# yaml-language-server: $schema=../docs/stack.schema.json
# Three Debian guests on this machine: no account, no GPU. They form a Ray cluster,
# and verify an all-reduce with torchrun on the CPU.
config:
  gpurig:machine:
    cloud: sandbox
    gpu: none
    nodes: 3
  gpurig:disks:
    data: 2GB
  gpurig:software:
    driver:
      source: preinstalled # in a sandbox, this installs no driver, and no CUDA unless the stack names it
