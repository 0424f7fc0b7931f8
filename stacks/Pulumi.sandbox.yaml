# yaml-language-server: $schema=../docs/stack.schema.json
# A Debian guest on this machine: no account, no GPU. It builds NVIDIA's kernel module,
# installs CUDA and cuDNN, and runs JAX on the CPU.
config:
  gpurig:machine:
    cloud: sandbox
    gpu: none
  gpurig:disks:
    data: 30GB
  gpurig:software:
    driver:
      source: distro
    cuda: "12.2"
    cudnn: "9"
    frameworks:
      jax: "0.12"
