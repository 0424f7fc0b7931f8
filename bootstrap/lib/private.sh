# shellcheck shell=bash
# Mirrors' addresses and secrets. They are never arguments, which `ps` and the journal show to everyone, and on the
# disk they are only in files that one account can read and that no image keeps. Every step has this.

SECRETS=$GPURIG/secrets
[[ -z ${PYPI_MIRROR-} ]] || export PIP_INDEX_URL=$PYPI_MIRROR UV_DEFAULT_INDEX=$PYPI_MIRROR

is_secret() { [[ $1 && " ${SECRET_PARAMETERS-} " == *" $1 "* ]]; }

make_secrets_folder() {
  mkdir -p "$SECRETS/masked"
  # On a host, steps of both root and the login user write here.
  [[ ! $ON_HOST ]] || ((EUID != 0)) || chown --reference "$GPURIG" "$SECRETS" "$SECRETS/masked"
}

# keep_private PARAMETER FILE OWNER: the runner masks, in every step's log, what has a link in `masked`.
keep_private() {
  make_secrets_folder
  rm -f "$SECRETS/masked/${2##*/}" "$2"
  [[ ${!1} ]] || return 0
  (umask 077 && printf '%s\n' "${!1}" >"$2")
  ((EUID != 0)) || chown "$3" "$2"
  ! is_secret "$1" || ln -s "$2" "$SECRETS/masked/"
}

# set_private_var NAME PARAMETER: as set_var, for the login user and root alone.
set_private_var() {
  keep_private "$2" "$SECRETS/$1" "$LOGIN_USER"
  # shellcheck disable=SC2016 # for the user's shell
  [[ -z ${!2} ]] || printf '[ ! -r %q ] || export %s="$(cat %q)"\n' "$SECRETS/$1" "$1" "$SECRETS/$1"
}

# cache_folder TOOL MIRRORS: an installer's cache holds the addresses that it has fetched from.
cache_folder() {
  if [[ $2 ]]; then
    make_secrets_folder
    mkdir -p "$SECRETS/cache"
    chmod 700 "$SECRETS/cache"
    echo "$SECRETS/cache/$1"
  else
    echo "$GPURIG/cache/$1"
  fi
}

# with_cache TOOL MIRRORS VARIABLE COMMAND...: runs the command with the tool's cache folder in the variable.
with_cache() {
  if [[ -z $2 ]] && keeps_downloads; then
    with_kept_cache "$1" "${@:3}"
  else
    local -x "$3=$(cache_folder "$1" "$2")"
    "${@:4}"
  fi
}

# apt_address PARAMETER ADDRESS FILE: for a sources list. apt names its lists after an address, for all to see, so a
# secret one goes into FILE, which apt takes for a list of mirrors.
apt_address() {
  if is_secret "$1"; then
    local "$1=$2"
    keep_private "$1" "$3" _apt
    echo "mirror+file:$3"
  else
    echo "$2"
  fi
}

# micromamba_create PREFIX ARGUMENT...
micromamba_create() {
  local prefix=$1
  shift
  CONDA_CHANNELS=${CONDA_MIRROR:-conda-forge} retry 3 "$GPURIG/micromamba" create --yes --quiet --no-rc \
    --root-prefix "$(cache_folder micromamba "${CONDA_MIRROR-}")" --prefix "$prefix" "$@"
  [[ -z ${CONDA_MIRROR-} || ! -d $prefix/conda-meta ]] || chmod 700 "$prefix/conda-meta"
}
