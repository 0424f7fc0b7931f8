# yaml-language-server: $schema=../docs/stack.schema.json
# TensorFlow on two L4s, both in Docker and directly on the machine. For one L4, write `gpu: L4` and `cpus: 8`.
# It needs a global GPU quota of 2, and in the region 2 L4s and 300 GB of SSD; 550 GB during `gpurig bake`.
# Name your project first: add `gcp:project: my-project` as a line of the config below.
config:
  gpurig:machine:
    cloud: gcp
    gpu: L4:2
    zones: [us-east4-c, us-east4-a] # a zone can run out of GPUs even if you have quota, so list a second
  gpurig:disks:
    boot: 200GB # container images are large
    data: 100GB
  gpurig:limits:
    idleStop: 60m # powers off when idle; `gpurig start` starts it again
  gpurig:software:
    docker:
      images: ["tensorflow/tensorflow:2.19.0-gpu"]
    frameworks:
      # After `up`, try on the machine: python $GPURIG_EXAMPLES/resnet_cifar.py --strategy mirrored
      tensorflow: "2.21"
