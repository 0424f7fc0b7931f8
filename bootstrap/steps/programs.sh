#!/usr/bin/env bash
# Programs from conda-forge. Only their own commands go on PATH, since their dependencies would shadow the system's.
source lib/common.sh
source lib/packages.sh

say "installing ${CONDA//$'\n'/, }"
conda_install "$PREFIX"
rm -rf "$PREFIX/commands"
mkdir "$PREFIX/commands"
lacking=$("$GPURIG/tools/bin/python" tools/link_programs.py "$PREFIX" "$PREFIX/commands" 2>&1) ||
  fail "$lacking. Put a library under the packages of an environment."
prepend_var PATH "$PREFIX/commands" | write_env
