# yaml-language-server: $schema=../docs/stack.schema.json
# PyTorch on one L4, with JupyterLab. Credentials come from your AWS profile or environment.
config:
  gpurig:machine:
    cloud: aws
    gpu: L4
    memory: 32GB
    zones: [us-east-1] # a region stands for any of its zones
    os: ubuntu-24.04
  gpurig:disks:
    boot: 60GB
    data: 200GB # mounted at /data, with the model caches; outlives the VM
  gpurig:limits:
    idleStop: 60m # powers off when idle; `gpurig start` starts it again
  gpurig:software:
    frameworks:
      pytorch:
        version: "2.14" # the wheel brings its own CUDA and cuDNN
        packages: [torchvision, jupyterlab] # or: requirements: requirements.txt
