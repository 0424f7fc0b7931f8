#!/usr/bin/env bash
# Runs a command that may compile an extension for the active environment: with-compilers.sh COMMAND...

# Builds read names such as PREFIX and VERSION, which a step has as parameters.
unset PREFIX VERSION NAME MODULE PYPI PYPI_PINS CONDA CONDA_PINS CONSTRAINTS
[[ -z ${GPURIG_BUILD_TOOLS-} ]] || PATH=$GPURIG_BUILD_TOOLS:$PATH
[[ -z ${GPURIG_COMPUTE-} ]] || export TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-$GPURIG_COMPUTE}
[[ -z ${SSL_CERT_FILE-} ]] || export GIT_SSL_CAINFO=${GIT_SSL_CAINFO:-$SSL_CERT_FILE}
export GIT_TERMINAL_PROMPT=0

# An isolated build would fetch a torch of its own, and what it compiled would not load. This makes it fail instead.
if compgen -G "$CONDA_PREFIX/lib/python3.*/site-packages/torch/version.py" >/dev/null; then
  export UV_BUILD_CONSTRAINT=${0%/*}/no-torch.txt
fi

# PyTorch's headers include those of cuSPARSE and cuSOLVER, which the machine's toolkit lacks and NVIDIA's wheels have.
for folder in "$CONDA_PREFIX"/lib/python3.{??,?}/site-packages/nvidia/*/include; do
  [[ ! -d $folder || -L ${folder%/site-packages/*} ]] || export CPATH=${CPATH:+$CPATH:}$folder
done
# PyTorch refuses a system compiler that is newer than nvcc accepts.
compiler=${CUDA_HOME-}/bin/x86_64-conda-linux-gnu
if [[ ${GB_PER_JOB-} && -x $compiler-c++ ]]; then export CC=$compiler-cc CXX=$compiler-c++; fi

room=$(awk -v each="${GB_PER_JOB:-4}" '$1 == "MemTotal:" { jobs = int($2 / 1e6 / each); print jobs ? jobs : 1 }' /proc/meminfo)
export MAX_JOBS=${MAX_JOBS:-$((room < $(nproc) ? room : $(nproc)))}
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$MAX_JOBS}
exec "$@"
