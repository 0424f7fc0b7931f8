# shellcheck shell=bash
# Building a package that has no wheel, for the environment in $PREFIX. The wheel is kept, so it is built only once.

# Later releases lack pkg_resources, which older packages and PyTorch's own build helpers import.
BUILD_TOOLS=$'setuptools<80\nwheel\nninja\npackaging'

# install_from_source PIN
install_from_source() {
  local name=${1%%[=\ ]*} store=/data key kept scratch index=''
  [[ -z $ON_HOST ]] || store=$GPURIG
  [[ $1 != *' # from '* ]] || index=${1##* # from }
  # A compiled wheel fits only one Python, PyTorch, toolkit, GPU and system.
  key=$({
    echo "${1%% #*} ${PREFIX##*-} ${COMPUTE-}"
    grep -E '^(torch|numpy)[= ]' "$WORK/packages.txt" | cut -d ' ' -f 1 || true
    grep -E '^(ID|VERSION_ID)=' /etc/os-release
    in_environment sh -c 'nvcc --version 2>/dev/null || true'
    [[ ! -d builds/$name ]] || cat "builds/$name"/*
  } | sha256sum)
  kept=$store/wheels/$name/${key:0:16}
  scratch=$store/builds/$STEP-$name

  if [[ -d $kept ]] && (cd "$kept" && sha256sum --check --quiet SHA256SUMS); then
    say "reusing the wheel in $kept"
  else
    say "building $name"
    rm -rf "$scratch"
    as_user mkdir -p "$scratch/wheels" "${kept%/*}"
    as_user tee "$scratch/pin.txt" <<<"$1" >/dev/null
    # A package that the catalog does not know may or may not import torch while it is built.
    if [[ -d builds/$name ]] || ! from_index "$index" build_wheel; then
      PYPI=$BUILD_TOOLS$'\n'$(cat "builds/$name/requires" 2>/dev/null || true) install_build_tools
      from_index "$index" build_wheel --no-build-isolation || fail "${1%% --hash*} has no wheel, and its build failed"
    fi
    find "$scratch/cache" -path '*/sdists-*' -name "*.whl" -type f -iname "${name//-/[_.]}-*" -exec cp {} "$scratch/wheels" \;
    keep_wheels "$kept" "$scratch"/wheels/*.whl
    rm -rf "$scratch"
    say "kept the wheel in $kept"
  fi
  uv_pip install --python "$PREFIX/bin/python" --no-deps --reinstall "$kept"/*.whl || fail "the wheel of $name does not install"
}

# Beside the environment, which must hold only what the user listed.
# shellcheck disable=SC2034 # for pypi_pins
install_build_tools() {
  mkdir -p "$WORK/build-tools"
  local PYPI_PINS='' CONSTRAINTS='' OVERRIDES='' TORCH_BACKEND=''
  WORK=$WORK/build-tools pypi_pins "$PREFIX/bin/python"
  install_pins "$WORK/build-tools/pinned.txt" --python "$PREFIX/bin/python" --target "$scratch/tools"
}

# build_wheel [--no-build-isolation]: uv has no command for this, but leaves the wheel in its cache.
build_wheel() {
  local variables=() options=()
  [[ ! -d builds/$name ]] || mapfile -t variables <"builds/$name/variables"
  [[ -z ${PYPI_OPTIONS-} ]] || mapfile -t options <<<"$PYPI_OPTIONS"
  (($# == 0)) || variables+=("PYTHONPATH=$scratch/tools" "GPURIG_BUILD_TOOLS=$scratch/tools/bin")
  in_environment env ${variables[@]+"${variables[@]}"} ${COMPUTE:+"GPURIG_COMPUTE=$COMPUTE"} \
    "$GPURIG/tools/with-compilers.sh" "$GPURIG/tools/bin/uv" --no-config --cache-dir "$scratch/cache" pip install \
    --python "$PREFIX/bin/python" --no-deps --target "$scratch/installed" ${options[@]+"${options[@]}"} "$@" -r "$scratch/pin.txt" </dev/null
}

# keep_wheels FOLDER WHEEL...
keep_wheels() {
  local kept=$1
  shift
  rm -rf "$kept" "$kept.new"
  as_user mkdir "$kept.new"
  as_user cp --no-preserve=mode "$@" "$kept.new"
  (cd "$kept.new" && sha256sum ./*.whl) | as_user tee "$kept.new/SHA256SUMS" >/dev/null
  sync "$kept.new"/*
  mv "$kept.new" "$kept"
}
