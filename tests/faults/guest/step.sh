# shellcheck shell=bash
# What the small steps are made of, beside the real runner and libraries.
FAULTS=/var/tmp/faults
[[ -d $FAULTS ]] || install -d -m 777 $FAULTS

begin() {
  exec 8>>"$FAULTS/$STEP.running"
  flock --nonblock 8 || echo "two copies of $STEP ran at once" >>$FAULTS/wrong
  say "working"
}

# note_ancestors FILE: "PID NAME" for the script, the worker, the runner's front and so on up.
note_ancestors() {
  local pid=$$ name
  while ((pid > 1)); do
    name=$(<"/proc/$pid/comm")
    echo "$pid $name"
    pid=$(sed -n 's/^PPid:\s*//p' "/proc/$pid/status")
  done >"$1.new"
  mv "$1.new" "$1"
}

# gate NUMBER: the first run waits here, in a child as it would for an installer, until the harness lets it go.
gate() {
  [[ ! -e $FAULTS/$1.reached ]] || return 0
  note_ancestors "$FAULTS/$1.reached"
  (until [[ -e $FAULTS/$1.go ]]; do sleep 0.2; done)
}

# has_not_struck NUMBER: true the first time.
has_not_struck() {
  [[ ! -e $FAULTS/$1.reached ]] && note_ancestors "$FAULTS/$1.reached"
}

work() {
  mkdir -p "$GPURIG/small"
  head --bytes 200K /dev/zero | tee "$WORK/made" >"$GPURIG/small/$STEP"
  echo "made $STEP"
}

end() {
  echo "$1" >"$FAULTS/$STEP.stamp"
}

# install_with CLIENT NUMBER: a package from the guest's own server, through the libraries that real steps use.
install_with() {
  local url name=fault$2 kit=$FAULTS/kit got
  url=$(<"$FAULTS/$2/url")
  # shellcheck disable=SC2034 # for the libraries
  local PATH=$kit/installers/bin:$PATH GPURIG=$FAULTS/$2/gpurig PYPI=$name PYPI_PINS='' PYPI_MIRROR=$url/simple
  export APT_CONFIG=$FAULTS/$2/apt.conf CONDA=$name CONDA_PINS='' CONDA_MIRROR=$url/conda
  export UV_HTTP_TIMEOUT=2 UV_HTTP_RETRIES=0 NO_PROXY=127.0.0.1 no_proxy=127.0.0.1
  mkdir -p "$GPURIG"
  ln -sfn $kit/installers "$GPURIG/tools"
  cd $kit || return
  for library in apt packages toolkit; do
    # shellcheck source=/dev/null
    source lib/$library.sh
  done
  case $1 in
    curl) got=$WORK/$name && fetch_checked "$url/$name.run" "$(<"$FAULTS/$2/sha256")" "$got" ;;
    apt) got=/usr/share/$name && apt_update && apt_install "$name" ;;
    uv) got=$GPURIG/wheels/$name.txt && unpack_wheels "$GPURIG/wheels" ;;
    conda) got=$GPURIG/prefix/$name.txt && conda_install "$GPURIG/prefix" ;;
  esac
  cmp "$got" "$FAULTS/$2/content" || echo "$STEP used a bad download" >>$FAULTS/wrong
  cd "$WORK" || return
}
