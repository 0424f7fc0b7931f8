#!/usr/bin/env bash
# scratch.sh UID:GID GLOB...: makes the local disks /scratch. Runs at each boot, since a stop wipes them.
set -euo pipefail
owner=$1
shift
NAME=gpurig-scratch
DLAMI=/opt/dlami/nvme

stop() {
  echo "$*" >&2
  exit 1
}

# Whole disks, each once: udev gives one several links, and its partitions some too.
find_devices() {
  local glob link
  for glob; do
    while read -r link; do
      [[ ! -b $link || $link =~ -part[0-9]+$ ]] || realpath "$link"
    done < <(compgen -G "$glob")
  done | sort -uV
}

tag() { blkid --probe --output value --match-tag "$1" "$2" || true; }

# The array that udev may have put together from this device, or begun to.
array_of() {
  find "/sys/dev/block/$(mountpoint --devno "$1")/holders/" -name 'md*' -printf '/dev/%f\n'
}

# Sets volume to the array that a reboot left, or to a new one.
stripe() {
  local device members
  members=$(for device in "${devices[@]}"; do echo "$(tag TYPE "$device") $(tag UUID "$device")"; done | sort -u)
  if [[ $members =~ ^linux_raid_member\ [0-9a-f-]+$ ]]; then
    volume=$(array_of "${devices[0]}")
    [[ -z $volume || $(tag LABEL "$volume") != "$NAME" ]] || return 0
    release_devices
    mdadm --assemble "/dev/md/$NAME" "${devices[@]}"
  else
    release_devices
    wipefs --all --quiet "${devices[@]}"
    mdadm --create "/dev/md/$NAME" --run --level=0 --homehost=any --name="$NAME" \
      --raid-devices="${#devices[@]}" "${devices[@]}"
    # An earlier array's file system may show through, with holes where a wiped disk was.
    wipefs --all --quiet "/dev/md/$NAME"
  fi
  volume=/dev/md/$NAME
}

release_devices() {
  local device array
  for device in "${devices[@]}"; do
    array=$(array_of "$device")
    [[ -z $array ]] || mdadm --stop "$array"
  done
}

mount_own() {
  local device table
  for device in "${devices[@]}"; do
    # An encrypted disk may start as random bytes, which blkid now and then takes for Atari's partition table.
    table=$(tag PTTYPE "$device")
    [[ -z $(tag TYPE "$device")${table#atari} || $(tag LABEL "$device") == *"$NAME" ]] ||
      stop "$device holds something that gpurig did not put there, so it was left alone. Wipe it to get /scratch."
  done
  volume=${devices[0]}
  if ((${#devices[@]} > 1)); then stripe; fi
  [[ $(tag TYPE "$volume") == ext4 ]] || mkfs.ext4 -q -F -m 0 -E nodiscard -L "$NAME" "$volume"
  mount -o noatime "$volume" /scratch
}

if ! mountpoint -q /scratch; then
  mkdir -p /scratch
  [[ -z $(ls -A /scratch) ]] || stop "/scratch holds files on the boot disk. Move them away."
  # While nothing is mounted here, writing must fail instead of filling the boot disk, for root too.
  { chown 0:0 /scratch && chmod 555 /scratch && chattr +i /scratch; } 2>/dev/null || true
  udevadm settle --timeout=30 2>/dev/null || true
  mapfile -t devices < <(find_devices "$@")
  ((${#devices[@]})) || stop "this machine has no local disk, so /scratch is empty and read-only."
  # AWS's deep-learning images put the disks under LVM themselves.
  if mountpoint -q "$DLAMI"; then
    mkdir -p "$DLAMI/scratch"
    mount --bind "$DLAMI/scratch" /scratch
  else
    mount_own
  fi
fi
chown "$owner" /scratch
