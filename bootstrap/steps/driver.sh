#!/usr/bin/env bash
# The only system-wide part. There is never more than one driver on the machine.
source lib/common.sh
source lib/apt.sh
source lib/kernel.sh
source lib/driver-sources.sh
source lib/fabric.sh
source lib/module.sh
source lib/lean.sh
source lib/kept-module.sh

kernel=$(boot_kernel)
touch "$WORK/began"
finish() {
  ((EXIT_STATUS == 0)) || show_build_errors "$WORK/began" /var/lib/dkms /var/log
}
at_exit finish

# Set if the module is another machine's build: DKMS's folder for it.
taken=''

install_driver() {
  local folder
  # `system_packages` has just done this, except on an existing host and in a repair.
  if [[ $(cat "$STATE/driver-unpacked" 2>/dev/null || true) != "$WANTED" ]]; then
    say "installing driver $VERSION ($SOURCE)"
    install_driver_files dkms
  fi
  rm -f "$STATE/driver-unpacked"
  use_kernel_compiler
  without_debug_info
  folder=$(dkms_folder)
  if has_dkms_module; then
    :
  elif [[ $ON_HOST || ! -d $folder ]]; then
    dkms autoinstall -k "$kernel" || true
  elif take_module "$folder"; then
    taken=$folder
  else
    build_module "$folder"
  fi
  # A newer kernel may be waiting for a reboot.
  [[ $(uname -r) == "$kernel" ]] || in_container || dkms autoinstall -k "$(uname -r)" || true
  dkms status -k "$kernel"
  has_dkms_module || fail "DKMS has no NVIDIA module for $kernel; see make.log under /var/lib/dkms"

  local flavour=proprietary
  [[ $(module_field license) != *GPL* ]] || flavour=open
  [[ $flavour == "$MODULE" ]] || fail "the $flavour module was installed, not the $MODULE one"
}

# Packages differ on whether their daemon turns the mode on, and the runfile installs no unit at all.
# Ubuntu's own packages have no nvidia-modprobe, and leave the devices to udev.
enable_persistence() {
  will_change /etc/systemd/system/{,multi-user.target.wants/}gpurig-persistence.service
  cat >/etc/systemd/system/gpurig-persistence.service <<'UNIT'
[Unit]
Description=Keep NVIDIA GPUs initialised
ConditionVirtualization=!container
Wants=nvidia-persistenced.service
After=nvidia-persistenced.service

[Service]
Type=oneshot
ExecCondition=sh -c 'grep -qx 0x10de /sys/bus/pci/devices/*/vendor'
ExecStart=nvidia-smi --persistence-mode=1
ExecStart=-nvidia-modprobe -u -c 0

[Install]
WantedBy=multi-user.target
UNIT
  systemctl enable --quiet gpurig-persistence.service
}

case $SOURCE in
  preinstalled) ;;
  signed)
    install_driver_files
    has_signed_module || fail "the kernel would load '$(module_field filename)', not the signed module of $SIGNED_MODULE-$kernel"
    ;;
  *) install_driver ;;
esac

found=$(module_field version)
[[ $found ]] || fail "there is no NVIDIA module for $kernel. Install a driver, or change software.driver.source."
[[ -z $VERSION || $found. == "$VERSION".* ]] || fail "the module is $found, but the stack asks for $VERSION"
dpkg --compare-versions "$found" ge "${MIN_VERSION:-0}" || fail "driver $found is too old: this CUDA needs $MIN_VERSION"
command -v nvidia-smi || fail "driver $found has no nvidia-smi"
[[ $SOURCE != preinstalled || $ON_HOST ]] || hold_preinstalled "$found"
enable_persistence
spare_our_services

if ((GPUS > 0)); then
  if [[ $taken ]] && ! load_module nvidia; then
    say "the kept module does not load"
    build_module "$taken"
  fi
  # nvidia-smi does without the second, and CUDA does not.
  for module in nvidia nvidia-uvm; do
    load_module $module || fail "the module does not load: $module; see dmesg. Secure Boot refuses an unsigned one."
  done
  nvidia-smi || { show_kernel_messages && fail "nvidia-smi cannot reach a GPU through driver $found; see dmesg"; }
  start_fabric_manager "$found"
  # Its package started it before there was a module.
  systemctl reset-failed nvidia-persistenced.service 2>/dev/null || true
  systemctl restart gpurig-persistence.service
  ready=$(nvidia-smi --query-gpu=driver_version,persistence_mode --format=csv,noheader | grep -cxF "$found, Enabled" || true)
  ((ready == GPUS)) || fail "$ready of $GPUS GPUs run driver $found with persistence on"
  udevadm settle || true
  [[ -e /dev/nvidia-uvm ]] || fail "nothing makes /dev/nvidia-uvm, which CUDA needs. Install nvidia-modprobe."
fi
echo "$found for $kernel" >"$STATE/driver-module"
say "module $found for $kernel"
