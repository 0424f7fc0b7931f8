# yaml-language-server: $schema=../docs/stack.schema.json
# PyTorch on two machines of eight H100s each: over $170 an hour. Try sandbox-cluster first.
# It needs a global GPU quota of 16, and in the region 16 H100s and 1,400 GB of SSD.
# It also creates 5 VPC networks, and a small project's quota may allow only 4.
# Name your project first: add `gcp:project: my-project` as a line of the config below.
config:
  gpurig:machine:
    cloud: gcp
    type: a3-highgpu-8g # NCCL uses TCP on its four GPU NICs; a3-ultragpu-8g and a4-highgpu-8g have RDMA
    nodes: 2
    zones: [us-central1-a, us-central1-b, us-central1-c] # all nodes run in the same zone
    image: accelerator # Google's image with a preinstalled driver
  gpurig:disks:
    boot: 200GB
    data: 500GB # for each node
  gpurig:software:
    frameworks:
      pytorch: "2.14"
  gpurig:limits:
    hourlyCost: 200 # for the whole cluster
    idleStop: 60m # powers off when all nodes are idle; `gpurig start` starts them again
