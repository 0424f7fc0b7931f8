# yaml-language-server: $schema=../docs/stack.schema.json
# PyTorch on two machines of eight H100s each: over $170 an hour. Try sandbox-cluster first.
# It needs a global GPU quota of 16, and in the region 16 H100s and 1,400 GB of SSD.
# It also makes 5 VPC networks, while a small project may have room for 4.
# Name your project first: pulumi config set gcp:project my-project
config:
  gpurig:machine:
    cloud: gcp
    type: a3-highgpu-8g # NCCL uses TCP on its four GPU NICs; a3-ultragpu-8g and a4-highgpu-8g have RDMA
    nodes: 2
    zones: [us-central1-a, us-central1-b, us-central1-c] # all nodes share one
    image: accelerator # Google's, with the driver
  gpurig:disks:
    boot: 200GB
    data: 500GB # for each node
  gpurig:software:
    frameworks:
      pytorch: "2.14"
  gpurig:limits:
    hourlyCost: 200 # for the whole cluster
    idleStop: 60m # powers off when no node is in use; `gpurig start` brings them back
