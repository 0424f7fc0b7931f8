# yaml-language-server: $schema=../docs/stack.schema.json
# TensorFlow on eight H100s: over $110 an hour. Try gcp-l4-tensorflow first.
# It needs a global GPU quota of 8, and in the region 8 H100s and 700 GB of SSD.
# Name your project first: add `gcp:project: my-project` as a line of the config below.
config:
  gpurig:machine:
    cloud: gcp
    type: a3-highgpu-8g # with gVNIC, and 6 TB of local NVMe at /scratch
    zones: [europe-west4-b, europe-west4-c]
    image: deep-learning # Google's image with a preinstalled driver; or write plain
    shielded: {secureBoot: false, vtpm: true, integrityMonitoring: true}
    tags: [training]
    labels: {purpose: training}
    # serviceAccount: trainer@my-project.iam.gserviceaccount.com
    # scopes: [storage-ro, logging-write, monitoring-write]
  gpurig:disks:
    boot: 200GB
    data: 500GB
  gpurig:network:
    tier: premium
  gpurig:software:
    docker:
      images: ["tensorflow/tensorflow:2.19.0-gpu"]
    frameworks:
      tensorflow: "2.21"
  gpurig:limits:
    hourlyCost: 115
    idleStop: 60m # powers off when idle; `gpurig start` starts it again
