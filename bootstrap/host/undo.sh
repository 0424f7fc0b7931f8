#!/usr/bin/env bash
# Run as root by uninstall.sh: takes back what steps did outside gpurig's folder, by their notes in $STATE/undo.
set -euo pipefail
shopt -s nullglob
export DEBIAN_FRONTEND=noninteractive PATH=/usr/sbin:/usr/bin:/sbin:/bin
UNDO=$STATE/undo
say() { echo "$*"; }
# shellcheck source=bootstrap/lib/apt.sh
source "$GPURIG/uninstall/apt.sh"
# shellcheck source=bootstrap/lib/mtu.sh
source "$GPURIG/uninstall/mtu.sh"

lines() { cat "$@" 2>/dev/null || true; }

remove_packages() {
  local ours held package
  mapfile -t held < <(lines "$UNDO/holds")
  ((${#held[@]} == 0)) || apt_mark unhold "${held[@]}" >/dev/null
  mapfile -t ours < <(lines "$UNDO/packages" "$STATE/driver-packages" | sort -u |
    grep -vxFf "$UNDO/packages-before" | grep -xFf <(installed_packages))
  ((${#ours[@]})) || return 0
  if [[ $(would_also_remove "${ours[@]}") ]]; then
    say "some packages that we added stay, because packages installed since need them"
    for package in "${ours[@]}"; do
      would_also_remove "$package" | grep -vxFf <(printf '%s\n' "${ours[@]}") >/dev/null || echo "$package"
    done >"$UNDO/unneeded"
    mapfile -t ours <"$UNDO/unneeded"
  fi
  ((${#ours[@]} == 0)) || apt_get purge --allow-change-held-packages "${ours[@]}" >/dev/null
}

remove_driver() {
  local module
  if [[ -e $STATE/driver ]] && ! systemd-detect-virt --quiet --container; then
    systemctl stop nvidia-persistenced.service nvidia-fabricmanager.service 2>/dev/null || true
    for module in nvidia_peermem nvidia_uvm nvidia_drm nvidia_modeset nvidia; do
      [[ ! -d /sys/module/$module ]] || rmmod "$module" || {
        echo "error: software.driver: The driver is in use. Stop what runs on the GPUs, and try again." >&2
        exit 1
      }
    done
  fi
  if [[ $(lines "$STATE/driver") == runfile* ]] && command -v nvidia-uninstall >/dev/null; then nvidia-uninstall --silent; fi
  remove_packages
  # Purging DKMS leaves the key that it made to sign modules with.
  if ! is_installed dkms && ! grep -qx dkms "$UNDO/packages-before"; then rm -rf /var/lib/dkms; fi
}

# NVIDIA's repository replaces DKMS, and once it is gone nothing would ever update that one.
take_back_upgrades() {
  local package offered
  for package in $(lines "$UNDO/upgraded" | sort -u); do
    is_installed "$package" || continue
    offered=$(apt-cache madison "$package" | awk -F ' *[|] *' '/Packages$/ && !found++ { print $2 }')
    dpkg --compare-versions "$offered" lt-nl "$(dpkg-query --show --showformat '${Version}' "$package")" || continue
    apt_get install --allow-downgrades --no-remove --no-install-recommends "$package=$offered" >/dev/null ||
      say "$package stays as the driver's repository had it: apt could not go back to $offered"
  done
}

# restore_files NOTES: a file that someone has edited since is theirs now.
restore_files() {
  local notes=$1 file
  while read -r file; do
    if [[ -e $file || -L $file ]] && { [[ -e $notes/edited$file ]] || ! diff -q --no-dereference "$file" "$notes/after$file" &>/dev/null; }; then
      say "left $file as it is: someone has edited it since"
    elif [[ -e $notes/before$file || -L $notes/before$file ]]; then
      cp --archive --remove-destination "$notes/before$file" "$file"
    else
      rm -f "$file"
    fi
  done < <(lines "$notes/files")
  lines "$notes/folders" | sort -r | xargs -r -d '\n' rmdir --ignore-fail-on-non-empty 2>/dev/null || true
  rm -rf "$notes"
}

# First, because services and Ray may hold the GPUs.
for leave in "$GPURIG"/env.d/service-*.leave; do bash "$leave"; done
[[ ! -e $GPURIG/cluster.json ]] || /usr/local/sbin/gpurig-cluster leave "$GPURIG"
[[ ! -e $STATE/mtu-before ]] || undo_mtu
restore_files "$UNDO/mtu"
undo_docker_mtu
if [[ -e $UNDO/keep-driver ]]; then
  say "the driver stays, since the host would have none: it replaced the host's own"
elif [[ -e $UNDO/packages-before ]]; then
  remove_driver
  restore_files "$UNDO/driver"
  restore_files "$UNDO/kernel"
  take_back_upgrades
  for initramfs in /boot/initrd.img-*; do
    if grep -q gpurig-nouveau <<<"$(lsinitramfs "$initramfs")"; then update-initramfs -u -k "${initramfs#*.img-}"; fi
  done
fi
systemctl daemon-reload || true
