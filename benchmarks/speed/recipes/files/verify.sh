#!/usr/bin/env bash
# verify.sh USER MTU [KERNEL]: the checks of gpurig's `verify`, for the peers' folders.
set -euo pipefail
cd /opt/rig
# shellcheck source=benchmarks/speed/recipes/files/env.sh
source env.sh
nvcc -o cuda_probe cuda_probe.cu -L"$CUDNN_HOME/lib" -lcudnn
{
  python3 mtu_probe.py "$2"
  if [[ ${3-} ]]; then
    version=$(modinfo -k "$3" -F version nvidia-current)
    echo "check|passed|driver-module|$version for $3"
  fi
  runuser -u "$1" -- ./cuda_probe 0
  runuser -u "$1" -- jax/bin/python jax_probe.py 0
} >checks
python3 report.py <checks >result.json
