# yaml-language-server: $schema=../docs/stack.schema.json
# TensorFlow on two L4s, in Docker and beside it. For one, write `gpu: L4` and `cpus: 8`.
# It needs a global GPU quota of 2, and in the region 2 L4s and 300 GB of SSD; 550 GB during `gpurig bake`.
# Name your project first: pulumi config set gcp:project my-project
config:
  gpurig:machine:
    cloud: gcp
    gpu: L4:2
    zones: [us-east4-c, us-east4-a] # quota does not mean stock, so keep a spare
  gpurig:disks:
    boot: 200GB # images are large
    data: 100GB
  gpurig:limits:
    idleStop: 60m # powers off when unused; `gpurig start` brings it back
  gpurig:software:
    docker:
      images: ["tensorflow/tensorflow:2.19.0-gpu"]
    frameworks:
      # Then: python $GPURIG_EXAMPLES/resnet_cifar.py --strategy mirrored
      tensorflow: "2.21"
