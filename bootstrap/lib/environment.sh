# shellcheck shell=bash
# A Python environment in $PREFIX that the user knows as $NAME. Needs lib/packages.sh.

# Prints the line by which an environment that brings its own CUDA hides the machine's, whose versions differ.
hide_toolkit() { echo gpurig_hide_toolkit; }

# { set_var ...; prepend_var ...; } | register_environment: makes `activate $NAME` and `run-in $NAME` work.
register_environment() {
  mkdir -p "$GPURIG/envs"
  {
    echo "# name: $NAME"
    set_var CONDA_PREFIX "$PREFIX"
    # First even if it is there already: behind our `python`, that would call itself for ever.
    # shellcheck disable=SC2016 # for the user's shell
    printf 'export PATH=%q:"$PATH"\n' "$PREFIX/bin"
    # Python's libraries otherwise trust only their own list, which lacks the machine's extra certificates.
    # shellcheck disable=SC2016 # for the user's shell
    [[ ! -r ${SSL_CERT_FILE-} ]] || printf 'export %s=${%s:-%q}\n' SSL_CERT_FILE{,} "$SSL_CERT_FILE" REQUESTS_CA_BUNDLE{,} "$SSL_CERT_FILE"
    cat
  } >"$GPURIG/envs/$STEP.sh"
  give_environment_to_user

  # Only `python`: the system's python3 and tools stay as they are.
  rm -rf "$PREFIX/commands"
  mkdir "$PREFIX/commands"
  printf '#!/bin/sh\nexec %s/bin/run-in %s python "$@"\n' "$GPURIG" "$NAME" >"$PREFIX/commands/python"
  chmod +x "$PREFIX/commands/python"
  { [[ -z ${IS_DEFAULT-} ]] || prepend_var PATH "$PREFIX/commands"; } | write_env
  register_kernel
}

# Folders alone, since the files are linked to the installers' cache. That is enough to add and replace packages.
give_environment_to_user() {
  [[ $ON_HOST ]] || find "$PREFIX" -type d ! -user "$LOGIN_USER" -exec chown "$LOGIN_USER:" {} +
}

# Prints the variables that `conda activate` would set. The scripts are for bash, and `run-in` is not.
run_activation_scripts() {
  local entry
  # shellcheck disable=SC2016 # for the inner shell
  env -i "CONDA_PREFIX=$PREFIX" "PATH=$PREFIX/bin:/usr/bin:/bin" /bin/bash -c \
    'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -e "$script" ] || . "$script"; done >&2 </dev/null; /usr/bin/env -0' |
    while IFS= read -r -d '' entry; do
      [[ $entry =~ ^(PATH|PWD|OLDPWD|SHLVL|_|CONDA_PREFIX|BASH_FUNC.*)= || $entry == *$'\n'* ]] || set_var "${entry%%=*}" "${entry#*=}"
    done
}

register_kernel() {
  local folder=$GPURIG/jupyter/kernels/$STEP
  rm -rf "$folder"
  compgen -G "$PREFIX/lib/python*/site-packages/ipykernel" >/dev/null || return 0
  mkdir -p "$folder"
  cat >"$folder/kernel.json" <<KERNEL
{
  "argv": ["$GPURIG/bin/run-in", "$NAME", "python", "-m", "ipykernel_launcher", "-f", "{connection_file}"],
  "display_name": "$NAME (gpurig)",
  "language": "python"
}
KERNEL
}

# in_environment COMMAND...: as the login user would run it.
in_environment() {
  as_user run-in "$NAME" "$@"
}
