#!/usr/bin/env bash
# Installs the user's own source in the active environment, unless it is as it was: install-local.sh KIND PATH PART
# PART is its place within the project. Of several copies of a project, such as two colleagues', the last one counts.
# It prints one line if it installed anything.
set -euo pipefail
kind=$1 path=$2 part=$3 tools=${0%/*}

if [[ $kind == mix ]]; then
  notes=$path/deps/.gpurig
else
  # Within the environment, so that a new one gets the source again.
  notes=$CONDA_PREFIX/.gpurig-local-$(sha256sum <<<"$part" | cut -c 1-16)
fi
state=$({
  # A baked image remembers a folder that a new disk does not have.
  echo "$kind $path $(stat -c %i "$path")"
  for file in "$path" "$path"/{pyproject.toml,setup.py,setup.cfg,mix.exs,mix.lock}; do [[ ! -f $file ]] || cat "$file"; done
} | sha256sum)
[[ ! -e $notes || $(<"$notes") != "$state" ]] || exit 0

install() {
  "$tools/with-compilers.sh" "$tools/bin/uv" --no-config --quiet pip install --python "$CONDA_PREFIX/bin/python" --no-deps --no-sources "$@"
}

case $kind in
  mix)
    (cd "$path" && mix local.hex --force --if-missing && mix local.rebar --force --if-missing && mix deps.get) >&2
    mkdir -p "$path/deps"
    ;;
  folder)
    site=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    # Python runs a line of such a file that starts with "import", so each must be one whole path.
    [[ $path == /* && $path != *$'\n'* ]]
    printf '%s\n' "$path" "$path/src" >"$site/gpurig-${notes##*-}.pth"
    ;;
  package)
    # sync leaves out .git, from which many projects take their version.
    [[ -e $path/.git ]] || export SETUPTOOLS_SCM_PRETEND_VERSION=0 PDM_BUILD_SCM_VERSION=0 UV_DYNAMIC_VERSIONING_BYPASS=0 POETRY_DYNAMIC_VERSIONING_BYPASS=0
    what=(--editable "$path")
    [[ -d $path ]] || what=(--reinstall "$path")
    if ! said=$(install "${what[@]}" 2>&1); then
      # Its setup.py may import torch, or another package of the environment.
      [[ $said == *"No module named"* || $said == *"torch<0"* ]] || { echo "$said" >&2 && exit 1; }
      extra=$CONDA_PREFIX/.gpurig-build-tools
      install --target "$extra" 'setuptools<80' wheel ninja packaging
      PYTHONPATH=$extra GPURIG_BUILD_TOOLS=$extra/bin install --no-build-isolation "${what[@]}"
    fi
    ;;
esac
echo "$state" >"$notes"
echo installed
