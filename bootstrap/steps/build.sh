#!/usr/bin/env bash
# Builds wheels from a repository, unless they are kept already, and installs them into the environment $INTO.
source lib/common.sh
source lib/packages.sh
source lib/build.sh
source lib/wheels.sh

name=${STEP#build-}
store=/data
[[ -z $ON_HOST ]] || store=$GPURIG
# The wheel may link to libraries among the tools, so their folder is an input, and they are there even for a kept one.
key=$(sha256sum <<<"$INPUTS $PREFIX")
kept=$store/wheels/$name/${key:0:16}
scratch=$store/builds/$name
source=$scratch/source

say "installing the tools for $name"
conda_install "$PREFIX"

# $INPUTS covers no secret. What does is kept apart from the wheels, which others can read and an image may hold.
seal=$store/wheels/.$name-${key:0:16}
sealed=$({ cat variables configure answers command && { [[ $REVISION =~ ^[0-9a-f]{40}$ ]] || echo "$REPOSITORY"; }; } | sha256sum)

if [[ -d $kept && (! -e $seal || $(<"$seal") == "$sealed") ]] && (cd "$kept" && sha256sum --check --quiet SHA256SUMS); then
  say "reusing the wheel in $kept"
else
  remove_scratch
  as_user mkdir -p "$source" "$scratch/home" "$scratch/wheels" "${kept%/*}"
  fetch_source
  apply_patches
  fit_bazel
  install_build_requirements
  if [[ -s configure ]]; then
    say "configuring $name"
    in_source configure <answers || fail "configure ended with status $?. Check its answers; the source is in $source."
  fi
  say "building $name"
  in_source command </dev/null || fail "the build ended with status $?; the source is in $source"
  keep_built_wheels
  as_user install -m 600 /dev/null "$seal"
  echo "$sealed" >"$seal"
  remove_scratch
  say "kept the wheel in $kept"
fi

python=$(as_user run-in "$INTO" python -c 'import sys; print(sys.executable)')
wheels=("$kept"/*.whl)
uv_pip install --python "$python" --no-deps --reinstall "${wheels[@]}" || fail "the wheel does not install into $INTO"
# As for the rest of the environment, so that the user can replace packages.
[[ $ON_HOST ]] || find "${python%/bin/*}" -type d ! -user "$LOGIN_USER" -exec chown "$LOGIN_USER:" {} +
require_dependencies

"$python" probes/build_probe.py note "$STEP" "$IMPORT" "${wheels[@]}"
as_user run-in "$INTO" python probes/build_probe.py check "$STEP" || fail "what was built does not import in $INTO"
say "installed ${wheels[*]##*/} into $INTO"
