# yaml-language-server: $schema=../docs/stack.schema.json
# A LoRA fine-tune on one L4. Credentials come from your AWS profile or environment.
# In the project's folder: gpurig run aws-l4-lora --pull outputs --then stop -- python train.py
config:
  gpurig:machine:
    cloud: aws
    gpu: L4
    zones: [us-east-1] # a region stands for any of its zones
    # provisioning: spot # cheaper; with `gpurig run --restart`, train.py resumes after a preemption
  gpurig:disks:
    boot: 60GB
    data: 100GB # mounted at /data, with the model caches; outlives the VM
  gpurig:limits:
    idleStop: 60m # powers off when idle; `gpurig start` starts it again
  gpurig:software:
    project: examples/lora # its dependencies choose PyTorch, the driver and CUDA
  # With your own buckets, run: python train.py --data /mnt/data --checkpoints /mnt/checkpoints
  # gpurig:buckets:
  #   /mnt/data: s3://my-bucket/data
  #   /mnt/checkpoints: {url: s3://my-bucket/checkpoints, writable: true}
  # For a gated model, add --secret HF_TOKEN to `gpurig run`, or keep the token in this file:
  # pulumi config set --secret --path gpurig:secrets.HF_TOKEN
