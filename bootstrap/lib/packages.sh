# shellcheck shell=bash
# Installing into prefixes from conda-forge and PyPI, with the tools that `prepare` set up.
# The step's parameters say what: CONDA and PYPI list the wanted packages, and CONDA_PINS and PYPI_PINS a lock's.

# conda_install PREFIX
conda_install() {
  # rattler keeps a channel's index there, whatever its own variable says.
  [[ -z ${CONDA_MIRROR-} ]] || local -x XDG_CACHE_HOME=$SECRETS/cache/conda
  STALL_SECONDS=${STALL_SECONDS-} with_cache conda "${CONDA_MIRROR-}" RATTLER_CACHE_DIR \
    tries 3 "$GPURIG/tools/bin/python" tools/conda_prefix.py "$1" ||
    fail "could not find or download the conda packages for $1"
}

uv_pip() {
  local options=()
  # A Mac's bash has no mapfile.
  [[ -z ${PYPI_OPTIONS-} || $1 == freeze ]] || IFS=$'\n' read -r -d '' -a options <<<"$PYPI_OPTIONS" || true
  if [[ ${TORCH_BACKEND-} && ${TORCH_MIRROR-} ]]; then
    local -x UV_INDEX=$TORCH_MIRROR/$TORCH_BACKEND
  elif [[ ${TORCH_BACKEND-} && $1 != freeze ]]; then
    options+=(--torch-backend "$TORCH_BACKEND")
  fi
  with_cache uv "${PYPI_MIRROR-}${TORCH_MIRROR-}" UV_CACHE_DIR \
    env -u UV_LINK_MODE "$GPURIG/tools/bin/uv" --no-config pip "$@" ${options[@]+"${options[@]}"}
}

# from_index ADDRESS COMMAND...: with this index in place of the default one, unless it is empty.
from_index() {
  local index=$1
  shift
  [[ -z ${TORCH_INDEX-} || $index != "$TORCH_INDEX"* ]] || index=$TORCH_MIRROR${index#"$TORCH_INDEX"}
  if [[ $index == *.html ]]; then
    local -x UV_FIND_LINKS=$index
  elif [[ $index ]]; then
    local -x UV_DEFAULT_INDEX=$index
  fi
  "$@"
}

# pypi_pins PYTHON [--no-deps [--target FOLDER]]: writes the exact packages to pinned.txt.
pypi_pins() {
  local python=$1
  shift
  if [[ $PYPI_PINS ]]; then
    printf '%s\n' "$PYPI_PINS" >"$WORK/pinned.txt"
    return
  fi
  # Resolving first gives uv the index's checksums, which it otherwise does not compare.
  printf '%s\n' "$PYPI" >"$WORK/wanted.txt"
  printf '%s\n' "${CONSTRAINTS-}" >"$WORK/constraints.txt"
  printf '%s\n' "${OVERRIDES-}" >"$WORK/overrides.txt"
  # uv keeps the versions that its output file names, so a step that runs again moves nothing that still fits.
  uv_pip freeze --quiet --python "$python" "${@:2}" | { grep -E '^[[:alnum:]._-]+==' || true; } >"$WORK/pinned.txt"
  tries 3 uv_pip compile --quiet --python "$python" --generate-hashes "${@:1:1}" -c "$WORK/constraints.txt" \
    --overrides "$WORK/overrides.txt" "$WORK/wanted.txt" -o "$WORK/pinned.txt" || fail "could not resolve the Python packages"
}

# install_pins FILE OPTION...: the file lists every package. A commit, and some of a project's own pins, have no hash.
install_pins() {
  local file=$1 strict=--require-hashes
  shift
  ! grep -E '^[[:alnum:]]' "$file" | grep -vE -e '--hash|\\$' >/dev/null || strict=--verify-hashes
  tries 3 uv_pip install --no-deps "$strict" "$@" -r "$file" || fail "could not download or install the Python packages"
}

# pypi_install PYTHON [--no-deps [--target FOLDER]]
pypi_install() {
  [[ ${3-} != --target ]] || mkdir -p "$4"
  pypi_pins "$@"
  install_pins "$WORK/pinned.txt" --python "$1" "${@:3}"
}

# unpack_wheels FOLDER: for wheels that hold libraries and no Python.
unpack_wheels() {
  pypi_install "$GPURIG/tools/bin/python" --no-deps --target "$1"
}
