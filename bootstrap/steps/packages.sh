#!/usr/bin/env bash
# The build tools, and with them the driver's packages, in one run of apt. `driver` then makes the module.
source lib/common.sh
source lib/apt.sh
source lib/kernel.sh
source lib/driver-sources.sh
source lib/lean.sh
source lib/kept-module.sh

tools=(build-essential ca-certificates curl python3-venv git rsync tmux unzip wget htop zstd)
rm -f "$STATE/driver-unpacked"

if [[ $SOURCE == distro || $SOURCE == nvidia ]]; then
  say "installing the build tools and driver $VERSION ($SOURCE)"
  # An edit that is undone before `driver` has run gives that step its old inputs, but leaves no module.
  rm -f "$STATE/steps/driver/record.json"
  install_driver_files dkms "${tools[@]}"
  echo "$WANTED" >"$STATE/driver-unpacked"
  ask_for_module
elif [[ $SOURCE == signed ]]; then
  say "installing the build tools and driver $VERSION, with its signed $MODULE module"
  rm -f "$STATE/steps/driver/record.json"
  install_driver_files "${tools[@]}"
else
  say "installing the build tools"
  apt_update_if_stale
  apt_install "${tools[@]}"
fi
