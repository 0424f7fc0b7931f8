#!/usr/bin/env bash
# Adds Ray to the Python environment $INTO, around what is there: no package of it changes its version.
source lib/common.sh
source lib/packages.sh

python=$(as_user run-in "$INTO" python -c 'import sys; print(sys.executable)')
prefix=${python%/bin/*}
installed() { "$GPURIG/tools/bin/uv" --no-config --no-cache --quiet pip list --format freeze --python "$python"; }

# A Ray that came with the stack's own packages keeps its version too. One that we added follows the catalog.
touch "$prefix/ray-added"
installed | { grep -vxFf "$prefix/ray-added" || true; } >theirs
was_theirs=$(grep '^ray==' theirs || true)
[[ $was_theirs ]] || printf '%s\n' "$CONSTRAINTS" >>theirs

say "installing Ray into $INTO"
CONSTRAINTS=$(<theirs) pypi_install "$python"
[[ $was_theirs ]] || installed | grep '^ray==' >"$prefix/ray-added"
"$python" cluster/silence_ray.py 2>problem || fail "$(tail -n 1 problem)"
[[ $ON_HOST ]] || find "$prefix" -type d ! -user "$LOGIN_USER" -exec chown "$LOGIN_USER:" {} +

# As with `python`, these work without `activate`.
commands=$GPURIG/ray/commands
mkdir -p "$commands"
add_command() {
  printf '#!/bin/sh\nexec %s/bin/run-in %s python -m %s "$@"\n' "$GPURIG" "$2" "$3" >"$commands/$1"
  chmod +x "$commands/$1"
}
add_command ray "$INTO" ray.scripts.scripts
add_command torchrun "$TORCH_IN" torch.distributed.run
{
  prepend_var PATH "$commands"
  set_var RAY_USAGE_STATS_ENABLED 0
  # Without a lock, a node that is added later may get a newer patch of the same Python.
  set_var RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL minor
} | write_env

version=$(as_user run-in "$INTO" python -c 'import ray; print(ray.__version__)') || fail "Ray does not import in $INTO"
say "Ray $version is in $INTO"
