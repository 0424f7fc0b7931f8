# shellcheck shell=bash
# Where GPUs are joined by NVSwitch, CUDA fails with error 802 until Fabric Manager runs. Needs lib/driver-sources.sh.

FABRIC_UNIT=nvidia-fabricmanager.service

# Up to H200 the switches are NVIDIA bridges on the bus. B200's are reached through ConnectX cards marked for that.
fabric_kind() {
  local device
  for device in /sys/bus/pci/devices/*; do
    [[ -e $device/vendor ]] || continue
    case $(<"$device/vendor"):$(<"$device/class") in
      0x10de:0x0680*) echo nvswitch && return ;;
      0x15b3:*) if grep -qs SW_MNG "$device/vpd"; then echo nvlink5 && return; fi ;;
    esac
  done
}

# exact_package VERSION NAME...: the first NAME=BUILD that apt has for this driver.
exact_package() {
  apt-cache madison "${@:2}" | awk -F ' *[|] *' -v version="$1-" \
    '!found && index($2, version) == 1 { sub(/^ */, "", $1); print $1 "=" $2; found = 1 }'
}

install_fabric_manager() {
  local version=$1 branch=${1%%.*} packages simulation
  apt_update
  # From branch 620 it has a version of its own, and a library follows the driver's.
  if ((branch >= 620)); then
    packages=("$(exact_package "$version" libnvidia-fmdrv1)" nvidia-fabricmanager-direct)
  else
    packages=("$(exact_package "$version" nvidia-fabricmanager "nvidia-fabricmanager-$branch")")
  fi
  [[ ${packages[0]} ]] ||
    fail "this machine has NVSwitch, and apt has no Fabric Manager $version. Install it, or set software.driver.source to nvidia."
  simulation=$(apt_get install --simulate --no-install-recommends "${packages[@]}" || true)
  if grep -Eq '^(Remv |Inst \S*(nvidia|cuda)\S* \[)' <<<"$simulation"; then
    fail "installing ${packages[*]} would change the driver's packages. Install Fabric Manager $version yourself."
  fi
  say "installing Fabric Manager $version"
  install_owned "${packages[@]}"
}

prepare_nvlink5() {
  # Fabric Manager finds the cards through the second.
  local file=/etc/modules-load.d/gpurig-fabric.conf modules=(ib_umad mlx5_ib)
  apt_update
  is_installed nvlsm || [[ $(apt-cache madison nvlsm) ]] ||
    fail "this machine's NVLink needs a subnet manager, and apt has no nvlsm. Install it, or set software.driver.source to nvidia."
  install_owned nvlsm infiniband-diags
  # Ubuntu keeps these modules out of its cloud kernels' main package.
  modprobe --all "${modules[@]}" || { apt_install "linux-modules-extra-$(uname -r)" && modprobe --all "${modules[@]}"; }
  will_change "$file"
  printf '%s\n' "${modules[@]}" | install -D --mode 644 /dev/stdin "$file"
}

# start_fabric_manager DRIVER_VERSION, once the module is loaded. Without switches the service would only fail.
start_fabric_manager() {
  local kind
  kind=$(fabric_kind)
  [[ $kind ]] || return 0
  if [[ $SOURCE == preinstalled ]] && systemctl is-active --quiet "$FABRIC_UNIT"; then return; fi
  if [[ $kind == nvlink5 ]]; then prepare_nvlink5; fi
  systemctl cat "$FABRIC_UNIT" >/dev/null 2>&1 || install_fabric_manager "$1"
  hold_owned
  will_change "/etc/systemd/system/multi-user.target.wants/$FABRIC_UNIT"
  systemctl enable --now "$FABRIC_UNIT" || fail "Fabric Manager does not start; see journalctl -u $FABRIC_UNIT"
  say "Fabric Manager is running"
}
