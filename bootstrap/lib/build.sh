# shellcheck shell=bash disable=SC2154 # steps/build.sh sets the folders
# The stages of a build. Whatever comes from the repository runs as the login user.

# in_source SCRIPT
in_source() {
  local become=()
  [[ $ON_HOST ]] || become=(runuser -u "$LOGIN_USER" --)
  ${become[@]+"${become[@]}"} bash tools/build-wheel.sh "$PREFIX" "$scratch" "$WORK/$1" "$OWN_CUDA"
}

# A server is silent while it packs a large repository.
GIT_STALL_SECONDS=300

source_git() {
  as_user env GIT_TERMINAL_PROMPT=0 GIT_SSL_CAINFO="$SSL_CERT_FILE" \
    GIT_HTTP_LOW_SPEED_LIMIT=1000 GIT_HTTP_LOW_SPEED_TIME=$GIT_STALL_SECONDS "$PREFIX/bin/git" -C "$source" "$@"
}

remove_scratch() {
  [[ -e $scratch ]] || return 0
  # Bazel leaves folders that are not writable.
  as_user chmod -R u+w "$scratch" || true
  rm -rf "$scratch"
}

# git passes an address to its helper as an argument, and keeps it in .git/config. This helper reads it from a variable.
hide_address() {
  mkdir helpers
  cat >helpers/git-remote-gpurig <<'HELPER'
#!/bin/sh
GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=remote.hidden.url GIT_CONFIG_VALUE_0=$REPOSITORY exec "$PREFIX/bin/git" remote-https hidden
HELPER
  chmod +x helpers/git-remote-gpurig
  PATH+=:$WORK/helpers
}

fetch_source() {
  local address=$REPOSITORY wanted=$REVISION commit
  [[ $address != \~/* ]] || address=$(getent passwd "$LOGIN_USER" | cut -d: -f6)${address#\~}
  [[ $REVISION =~ ^[0-9a-f]{40}$ ]] || wanted=refs/tags/$REVISION:refs/tags/$REVISION
  say "fetching $REVISION"
  source_git init --quiet
  if is_secret REPOSITORY && [[ $address == http* ]]; then
    hide_address
    address=gpurig::origin
  fi
  source_git remote add origin "$address"
  # Not every server gives out a commit by its id.
  source_git fetch --quiet --depth 1 origin "$wanted" || tries 3 source_git fetch --quiet --tags origin ||
    fail "cannot fetch from $REPOSITORY. Check the address, and its login if it needs one."
  commit=$(source_git rev-parse --verify --quiet "${wanted#*:}^{commit}") ||
    fail "$REPOSITORY has no commit or tag $REVISION. A branch will not do, because it moves."
  source_git checkout --quiet --detach "$commit"
  source_git submodule update --init --recursive --depth 1 || tries 3 source_git submodule update --init --recursive ||
    fail "cannot fetch the submodules of $REPOSITORY"
  [[ $commit == "$REVISION" ]] || say "$REVISION is commit $commit"
}

apply_patches() {
  local patch
  for patch in patches/*; do
    [[ -e $patch ]] || continue
    source_git apply "$WORK/$patch" || fail "the patch ${patch#*-} does not apply to $REVISION"
  done
}

fit_bazel() {
  local wanted have
  [[ -e $PREFIX/bin/bazel ]] || return 0
  # conda-forge's launcher works in this folder, which Bazel takes only from its owner. The bulk goes with the source.
  mkdir -p "$PREFIX/share/bazel/install"
  # Bazel calls its unpacked parts corrupt unless their dates are years ahead, and the package's draw nearer.
  find "$PREFIX/share/bazel/install" -type f -exec touch -m -d '10 years' {} +
  [[ $ON_HOST ]] || find "$PREFIX/share/bazel" -type d -exec chown "$LOGIN_USER:" {} +
  printf '%s\n' "startup --output_base=$scratch/bazel" "build --repository_cache=$scratch/downloads" |
    as_user tee "$scratch/home/.bazelrc" >/dev/null

  # That launcher ignores .bazelversion, and the wrong Bazel fails late and obscurely.
  wanted=$(grep -s -m 1 -oE '^[0-9]+(\.[0-9]+)*' "$source/.bazelversion") || return 0
  have=$(basename "$PREFIX"/conda-meta/bazel-[0-9]*.json | cut -d- -f2)
  [[ ${have%%.*} == "${wanted%%.*}" ]] ||
    fail "the source's .bazelversion asks for Bazel $wanted, but the tools have $have. Write bazel=$wanted under tools."
  [[ $have == "$wanted" ]] || say "the source asks for Bazel $wanted; building with $have"
}

# Not in an isolated build's own environment, whose downloads nothing would check.
install_build_requirements() {
  local declared
  declared=$("$PREFIX/bin/python" tools/build_requires.py "$source") || fail "the source's pyproject.toml cannot be read"
  [[ -z $declared ]] || PYPI=$declared PYPI_PINS='' pypi_install "$PREFIX/bin/python"
  [[ -z ${PYPI-} ]] || pypi_install "$PREFIX/bin/python"
}

keep_built_wheels() {
  local built
  mapfile -t built < <(compgen -G "$scratch/wheels/*.whl" || compgen -G "$source/dist/*.whl")
  ((${#built[@]})) || fail "the build left no wheel in \$WHEELS or dist/; the source is in $source"
  keep_wheels "$kept" "${built[@]}"
}

# They belong in the environment's own list, where they are resolved with the rest and a lock pins them.
require_dependencies() {
  local wheel package report lacking
  report=$("$GPURIG/tools/bin/uv" --no-config --no-cache --color never pip check --python "$python" 2>&1) || true
  for wheel in "${wheels[@]##*/}"; do
    package=${wheel%%-*}
    if lacking=$(grep -iF "The package \`${package//[_.]/-}\` requires" <<<"$report"); then
      echo "$lacking"
      fail "${lacking%%$'\n'*}. Add what the wheel needs to the packages of $INTO; it is not built again."
    fi
  done
}
