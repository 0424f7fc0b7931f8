#!/usr/bin/env bash
# Points NCCL at the GPUs' own NICs on GCP. Google's guest agent has given each an address in one of SUBNETS.
source lib/common.sh
source lib/apt.sh
source lib/repository.sh

joined() { local IFS=, && echo "$*"; }

# By the route to the subnet's last address but one, which Google gives to no VM.
interface_in() {
  local name
  name=$(ip -o -4 address show to "$1" | awk '{ print $2; exit }')
  [[ $name && $(ip -o route get "${1%.*}.254" 2>/dev/null) == *" dev $name "* ]] && echo "$name"
}

find_interfaces() {
  local subnet name deadline=$((SECONDS + WAIT_SECONDS))
  for subnet in $SUBNETS; do
    until name=$(interface_in "$subnet"); do
      ((SECONDS < deadline)) ||
        fail "no interface has an address and a route in $subnet; see journalctl -u 'google-guest-agent*'"
      sleep 1
    done
    interfaces+=("$name")
  done
}

install_verbs() {
  local module
  apt_update
  apt_install libibverbs1 ibverbs-providers ibverbs-utils
  if ! systemd-detect-virt --quiet --container; then
    for module in mlx5_ib ib_uverbs; do
      # Ubuntu keeps these out of some cloud kernels' main package.
      modprobe $module || { apt_install "linux-modules-extra-$(uname -r)" && modprobe $module; } ||
        fail "this kernel cannot load $module, which RDMA needs"
    done
  fi
  printf '%s\n' mlx5_ib ib_uverbs | install -D --mode 644 /dev/stdin /etc/modules-load.d/gpurig-rdma.conf
  # RDMA pins its buffers. This is for logins: the units of jobs and Ray lift the limit themselves.
  echo '* - memlock unlimited' | install -D --mode 644 /dev/stdin /etc/security/limits.d/gpurig-rdma.conf
}

install_gib() {
  local remedy="With a plain image, NCCL uses RDMA without this plugin."
  say "installing $GIB_PACKAGE $GIB_VERSION"
  # With the slash, the address is not taken for that of Google's other suites, which the image may list.
  [[ $(apt-cache madison "$GIB_PACKAGE") ]] ||
    add_repository gib "$GIB_URL/doc/apt-key.gpg" "$GIB_KEY" "$remedy" "$GIB_URL/" "$GIB_SUITE" main
  apt_get install --no-install-recommends --allow-change-held-packages --allow-downgrades "$GIB_PACKAGE=$GIB_VERSION" ||
    fail "apt could not install $GIB_PACKAGE $GIB_VERSION. $remedy"
  # Nodes with different versions cannot talk.
  apt_mark hold "$GIB_PACKAGE"
  [[ -e $GIB_LIBRARIES/libnccl-net.so ]] || fail "$GIB_PACKAGE has no libnccl-net.so in $GIB_LIBRARIES"
}

find_devices() {
  local links name device
  links=$(rdma link show) || true
  for name in "${interfaces[@]}"; do
    device=$(awk -v name="$name" '$4 == "ACTIVE" && $NF == name { sub("/.*", "", $2); print $2 }' <<<"$links")
    [[ $device ]] || fail "$name has no active RDMA device; see rdma link"
    ibv_devinfo --ib-dev="$device" || fail "libibverbs cannot open $device"
    devices+=("$device")
  done
}

interfaces=() devices=()
[[ $TRANSPORT == sockets ]] || install_verbs
[[ $TRANSPORT != gib ]] || install_gib
find_interfaces
[[ $TRANSPORT == sockets ]] || find_devices

# To NCCL, "=" means these names and no longer ones.
{
  for pair in $VARIABLES; do set_var "${pair%%=*}" "${pair#*=}"; done
  case $TRANSPORT in
    sockets) set_var NCCL_SOCKET_IFNAME "=$(joined "${interfaces[@]}")" ;;
    # A B200 machine has further ConnectX ports, which lead to its NVSwitches.
    verbs) set_var NCCL_IB_HCA "=$(joined "${devices[@]}")" ;;
    gib) prepend_var LD_LIBRARY_PATH "$GIB_LIBRARIES" ;;
  esac
} | write_env
say "NCCL is set to use $TRANSPORT on ${interfaces[*]}"
