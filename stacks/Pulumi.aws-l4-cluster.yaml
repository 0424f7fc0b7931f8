# yaml-language-server: $schema=../docs/stack.schema.json
# PyTorch on two nodes with one L4 each, joined by EFA. Credentials come from your AWS profile or environment.
config:
  gpurig:machine:
    cloud: aws
    gpu: L4
    type: g6.8xlarge # the smallest type with an L4 and EFA
    nodes: 2 # change it at any time: the other nodes keep running
    zones: [us-east-1] # a region stands for any of its zones; all nodes run in the same zone
    os: ubuntu-24.04
  gpurig:disks:
    boot: 60GB
    data: 200GB # for each node, at /data; outlives the node
  gpurig:limits:
    idleStop: 60m # powers off when all nodes are idle; `gpurig start` starts them again
  gpurig:software:
    frameworks:
      pytorch: "2.14"
