# yaml-language-server: $schema=../docs/stack.schema.json
# Elixir with Nx, EXLA, Axon, Bumblebee and Explorer on one T4.
# It needs a global GPU quota of 1, and in the region 1 T4, 8 vCPUs and 150 GB of SSD.
# Name your project first: pulumi config set gcp:project my-project
config:
  gpurig:machine:
    cloud: gcp
    gpu: T4
    memory: 30GB # 15 GB is too little to fine-tune BERT
    zones: [us-central1-a, us-central1-b, us-central1-c, us-central1-f] # quota does not mean stock
  gpurig:disks:
    boot: 50GB
    data: 100GB # mounted at /data; outlives the VM
  gpurig:limits:
    idleStop: 60m # powers off when unused; `gpurig start` brings it back
  gpurig:software:
    # The driver, CUDA and cuDNN follow from this. `gpurig plan gcp-t4-exla` shows which, and why.
    frameworks:
      exla: "0.12"
