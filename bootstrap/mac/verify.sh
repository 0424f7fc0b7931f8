#!/usr/bin/env bash
# The definition of ready, on a Mac.
source mac/common.sh
source lib/checks.sh

forget_unplanned_steps
load_env
: >checks

if planned cuda; then
  found=$(compiler_version)
  [[ $found == *"$COMPILER"* ]] || fail "cc is ${found:-missing}, and CUDA $CUDA needs $COMPILER"
  check passed compiler "$found"
  found=$(nvcc_version "$CUDA_HOME")
  [[ $found == "release $CUDA,"* ]] || fail "nvcc is ${found:-missing}, not release $CUDA"
  check passed nvcc "$found"

  say "compiling and running the CUDA probes"
  compile() { nvcc -std=c++11 -arch="sm_${COMPUTE_CAPABILITY/./}" "$@" || fail "$1 does not compile"; }
  compile probes/cuda_probe.cu -o cuda_probe -I"$CUDNN_INCLUDE_DIR" -L"$CUDNN_LIB_DIR" -lcudnn
  compile mac/gflops.cu -o gflops -lcublas
  HINT=". Is the eGPU attached, and NVIDIA's extension allowed under Security & Privacy?" probe CUDA ./cuda_probe "$GPUS"
  probe matrix-multiply ./gflops "$GPUS"
fi

run_probes_of_steps

# As tools/report.py, for which there may be no Python.
LC_ALL=C tr -cd '\n -~' <checks | sed 's/[\\"]/\\&/g' | awk -F '|' '
  $1 == "check" {
    detail = $4
    for (i = 5; i <= NF; i++) detail = detail "|" $i
    rows = rows (rows ? ", " : "") "{\"name\": \"" $3 "\", \"status\": \"" $2 "\", \"detail\": \"" detail "\"}"
    if ($2 != "passed") open = 1
  }
  END { printf "{\"format\": 1, \"status\": \"%s\", \"checks\": [%s]}", (rows && !open ? "verified" : "not verified"), rows }
' >result.json || fail "could not write the report"
