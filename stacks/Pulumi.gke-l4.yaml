# yaml-language-server: $schema=../docs/stack.schema.json
# A GKE cluster that adds L4 nodes when Pods ask for GPUs, and removes them when unused. See docs/gcp.md#gke.
# At full size it needs a global GPU quota of 4, and in the region 4 L4s, 5 addresses and 850 GB of SSD.
# Name your project first: add `gcp:project: my-project` as a line of the config below.
config:
  gpurig:machine:
    cloud: gke
    gpu: L4 # on each node
    cpus: 8
    nodes: 4 # the maximum size of the GPU node pool
    provisioning: spot
    zones: [us-east4-c]
  gpurig:disks:
    boot: 200GB # container images are large
  gpurig:network:
    mtu: 8896 # Pods inherit it
  gpurig:software:
    driver: "580"
    frameworks:
      tensorflow: "2.21" # the version in your images; checked against the GPU and the driver, but not installed
