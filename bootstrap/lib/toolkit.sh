# shellcheck shell=bash
# What the CUDA and cuDNN steps share. $PREFIX is the folder that the step fills.

# Wherever a toolkit came from, this holds its libraries and no others.
# shellcheck disable=SC2034 # for the steps
CUDA_LIBRARIES=targets/x86_64-linux/lib

# link_package NAME FOLDER DESTINATION: what one package put in a folder of $PREFIX/conda. The rest of that folder
# would shadow the system's libstdc++ and zlib.
link_package() {
  local file
  rm -rf "$3"
  mkdir -p "$3"
  "$GPURIG/tools/bin/python" -c 'import json, sys; print(*json.load(sys.stdin)["files"], sep="\n")' \
    <"$(compgen -G "$PREFIX/conda/conda-meta/$1-[0-9]*.json")" >"$WORK/files"
  while read -r file; do
    [[ ${file%/*} != "$2" ]] || ln -s "$PREFIX/conda/$file" "$3/"
  done <"$WORK/files"
}

# { set_var ...; } | offer_variables: a framework's own toolkit, in a step cuda-NAME, stays out of the machine's
# environment. The framework's environment takes them from $PREFIX/variables.sh.
offer_variables() {
  cat >"$PREFIX/variables.sh"
  [[ $STEP == *-* ]] || write_toolkit_env <"$PREFIX/variables.sh"
}

# use_prefix FOLDER...: for the rest of this step.
use_prefix() {
  local folder
  load_env
  for folder; do
    # shellcheck source=/dev/null
    source "$folder/variables.sh"
  done
}

check_nvcc() {
  [[ $(nvcc --version) == *"release $VERSION,"* ]] || fail "the nvcc in reach is not release $VERSION"
  printf '#include <cublas_v2.h>\n__global__ void kernel() {}\n' >empty.cu
  nvcc -c empty.cu || fail "nvcc cannot compile with its compiler"
}
