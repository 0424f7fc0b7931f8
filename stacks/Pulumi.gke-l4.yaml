# yaml-language-server: $schema=../docs/stack.schema.json
# A GKE cluster whose L4 nodes come when a Pod asks for a GPU, and go when none does. See docs/gke.md.
# In full it needs a global GPU quota of 4, and in the region 4 L4s, 5 addresses and 850 GB of SSD.
# Name your project first: pulumi config set gcp:project my-project
config:
  gpurig:machine:
    cloud: gke
    gpu: L4 # on each node
    cpus: 8
    nodes: 4 # at most
    provisioning: spot
    zones: [us-east4-c]
  gpurig:disks:
    boot: 200GB # images are large
  gpurig:network:
    mtu: 8896 # Pods inherit it
  gpurig:software:
    driver: "580"
    frameworks:
      tensorflow: "2.21" # what your images hold: checked against the GPU and the driver, not installed
