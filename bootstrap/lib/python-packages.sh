# shellcheck shell=bash
# Makes the environment in $PREFIX hold the step's Python packages. Needs lib/packages.sh and lib/wheels.sh.

install_python_packages() {
  local python=$PREFIX/bin/python
  : >"$WORK/pinned.txt"
  [[ -z ${PYPI-} ]] || pypi_pins "$python"
  # One line for each package, however its pins were written.
  sed -E -e ':join' -e '/\\$/ { N; s/ *\\\n */ /; b join }' "$WORK/pinned.txt" | sed -E '/^ *(#|$)/d' >"$WORK/packages.txt"
  remove_departed_packages "$python"

  local line index indexes
  : >"$WORK/wheels.txt"
  : >"$WORK/sources.txt"
  while read -r line; do
    if [[ $line == *' # source'* || $line == *' @ git+'* || (! ${PYPI_PINS-} && -d builds/${line%%[=\ ]*}) ]]; then
      echo "$line" >>"$WORK/sources.txt"
    else
      echo "$line" >>"$WORK/wheels.txt"
    fi
  done <"$WORK/packages.txt"

  # A project's lock names the index of each package, and another index may have other files under the same version.
  mapfile -t indexes < <(sed -n 's/.* # from //p' "$WORK/wheels.txt" | sort -u)
  for index in '' ${indexes[@]+"${indexes[@]}"}; do
    INDEX=$index awk -F ' # from ' '$2 == ENVIRON["INDEX"]' "$WORK/wheels.txt" >"$WORK/group.txt"
    [[ ! -s $WORK/group.txt ]] || from_index "$index" install_pins "$WORK/group.txt" --python "$python"
  done
  add_pip "$python"
}

# conda-forge's Python comes without pip, but holds its wheel for ensurepip, which would add an old setuptools too.
add_pip() {
  local wheels=("$PREFIX"/lib/python3.*/ensurepip/_bundled/pip-*.whl)
  [[ -e ${wheels[0]} ]] && ! "$1" -I -c 'import pip' 2>/dev/null || return 0
  "$GPURIG/tools/bin/uv" --no-config --no-cache pip install --quiet --no-index --no-deps --python "$1" "${wheels[0]}"
}

# After the environment is registered, since a build runs inside it.
install_source_packages() {
  local line
  while read -r line <&3; do
    install_from_source "$line"
  done 3<"$WORK/sources.txt"
}

# Removes what this step installed before and no longer lists, or lists as another build. What the user added stays.
# It comes first, because NVIDIA's wheels for different CUDA series share files.
remove_departed_packages() {
  local record=$PREFIX/.gpurig-packages departed
  sed -E 's/ +(--hash|#).*//; s/==[^+]*//' "$WORK/packages.txt" | sort >"$WORK/listed.txt"
  touch "$record"
  mapfile -t departed < <(sort "$record" | comm -23 - "$WORK/listed.txt" | sed 's/[+ ].*//')
  ((${#departed[@]} == 0)) || "$GPURIG/tools/bin/uv" --no-config --no-cache pip uninstall --python "$1" "${departed[@]}"
  cp "$WORK/listed.txt" "$record"
}
