# yaml-language-server: $schema=../docs/stack.schema.json
# Elixir with Nx, EXLA, Axon, Bumblebee and Explorer on one T4.
# It needs a global GPU quota of 1, and in the region 1 T4, 8 vCPUs and 150 GB of SSD.
# Name your project first: add `gcp:project: my-project` as a line of the config below.
config:
  gpurig:machine:
    cloud: gcp
    gpu: T4
    memory: 30GB # 15 GB is too little to fine-tune BERT
    zones: [us-central1-a, us-central1-b, us-central1-c, us-central1-f] # one zone may be out of GPUs
  gpurig:disks:
    boot: 50GB
    data: 100GB # mounted at /data; outlives the VM
  gpurig:limits:
    idleStop: 60m # powers off when idle; `gpurig start` starts it again
  gpurig:software:
    # gpurig chooses the driver, CUDA and cuDNN to fit. `gpurig plan gcp-t4-exla` shows its choices and reasons.
    frameworks:
      exla: "0.12"
