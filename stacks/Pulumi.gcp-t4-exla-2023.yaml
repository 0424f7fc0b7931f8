# yaml-language-server: $schema=../docs/stack.schema.json
# Elixir on one T4, as it was in spring 2023. For new work, use gcp-t4-exla.
# It needs a global GPU quota of 1, and in the region 1 T4, 8 vCPUs and 150 GB of SSD.
# Name your project first: add `gcp:project: my-project` as a line of the config below.
config:
  gpurig:machine:
    cloud: gcp
    gpu: T4
    memory: 30GB # 15 GB is too little to fine-tune BERT
    zones: [us-central1-a, us-central1-b, us-central1-c, us-central1-f] # one zone may be out of GPUs
    os: debian-12 # unlike in 2023: Debian 11 is past its end of life, and GCP has retired its image
  gpurig:disks:
    boot: 50GB
    data: 100GB # mounted at /data; outlives the VM
  gpurig:limits:
    idleStop: 60m # powers off when idle; `gpurig start` starts it again
  gpurig:software:
    driver:
      version: "525.105.17"
      source: runfile
      # Unlike in 2023, the module is open: this branch's proprietary module does not build against Debian 12's kernel.
      module: open
      url: https://us.download.nvidia.com/XFree86/Linux-x86_64/525.105.17/NVIDIA-Linux-x86_64-525.105.17.run
      sha256: c635a21a282c9b53485f19ebb64a0f4b536a968b94d4d97629e0bc547a58142a
    cuda: {version: "11.8", source: nvidia} # at /usr/local/cuda-11.8
    cudnn: "8.9.0.131"
    frameworks:
      # With OTP 25.3, Elixir 1.14.4, XLA_TARGET=cuda118, nx 0.5.1, axon 0.5.1, bumblebee 0.3.0 and explorer 0.5.0.
      exla: "0.5.1"
