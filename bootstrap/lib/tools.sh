# shellcheck shell=bash
# The installers that later steps use, and the file that puts their results in reach.

has_installers() { cmp --silent tools/requirements.txt "$GPURIG/tools/requirements.txt"; }

# Debian's pip runs from its wheel, which spares the install of python3-venv and a copy of pip. Needs lib/apt.sh.
make_tools_python() {
  ! has_installers || return 0
  python3 -m venv --without-pip "$GPURIG/tools"
  local root=''
  if ! is_installed python3-pip-whl; then
    root=$PWD/pip
    retry 3 apt-get -o APT::Sandbox::User=root download python3-pip-whl
    dpkg-deb --extract python3-pip-whl_*.deb "$root"
  fi
  PIP_WHEEL=$(compgen -G "$root/usr/share/python-wheels/pip-*.whl")
}

# Needs a Python in $GPURIG/tools, and a pip there or in $PIP_WHEEL.
install_tools() {
  if ! has_installers; then
    PYTHONPATH=${PIP_WHEEL-} with_cache pip "${PYPI_MIRROR-}" PIP_CACHE_DIR retry 3 "$GPURIG/tools/bin/python" -m pip \
      install --quiet --no-compile --disable-pip-version-check --require-hashes -r tools/requirements.txt
    cp tools/requirements.txt "$GPURIG/tools/"
  fi
  mkdir -p "$GPURIG/env.d" "$GPURIG/bin"
  place tools/activate.sh "$GPURIG/activate.sh"
  place tools/env.sh "$GPURIG/env.sh"
  place tools/run-in.sh "$GPURIG/bin/run-in"
  chmod +x "$GPURIG/bin/run-in"
  install -m 755 tools/with-compilers.sh tools/install-local.sh "$GPURIG/tools/"
  echo 'torch<0' >"$GPURIG/tools/no-torch.txt"
  [[ $ON_HOST ]] || ln -sf "$GPURIG/tools/bin/uv" "$GPURIG/bin/"
  cp --recursive examples "$GPURIG/"
  {
    set_var GPURIG_EXAMPLES "$GPURIG/examples"
    [[ $ON_HOST ]] || cache_variables
  } | write_env
}

place() {
  sed "s|/opt/gpurig/|$GPURIG/|g" "$1" >"$2"
}

# Models and packages outlive the VM. A host's user keeps their own caches.
cache_variables() {
  local pair
  for pair in HF_HOME=huggingface TORCH_HOME=torch KERAS_HOME=keras NLTK_DATA=nltk GENSIM_DATA_DIR=gensim \
    BUMBLEBEE_CACHE_DIR=bumblebee PIP_CACHE_DIR=pip UV_CACHE_DIR=uv; do
    set_var "${pair%=*}" "/data/cache/${pair#*=}"
  done
  # The cache and the environments are on different disks.
  set_var UV_LINK_MODE copy
  # The user's own installs need the stack's certificates and mirror too.
  set_var UV_SYSTEM_CERTS true
  set_var SSL_CERT_FILE "$SSL_CERT_FILE"
  set_var REQUESTS_CA_BUNDLE "$SSL_CERT_FILE"
  set_private_var UV_DEFAULT_INDEX PYPI_MIRROR
  set_private_var PIP_INDEX_URL PYPI_MIRROR
  [[ -z $PYPI_MIRROR ]] || runuser -u "$LOGIN_USER" -- install -d -m 700 /data/cache/{uv,pip}
  [[ -z ${HEX_MIRROR_URL-} ]] || keep_private HEX_MIRROR_URL "$SECRETS/HEX_MIRROR" "$LOGIN_USER"
}

# add_first_line LINE FILE: `ssh host command` reads only .bashrc, and Debian's returns early without a terminal.
add_first_line() {
  if [[ ! -s $2 ]]; then
    printf '%s\n' "$1" | as_user tee "$2" >/dev/null
  elif ! grep -qxF -e "$1" "$2"; then
    # Through a copy, so that a full disk cannot cost the file.
    as_user sed --in-place --follow-symlinks "1i $1" "$2"
  fi
}
