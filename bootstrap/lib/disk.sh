# shellcheck shell=bash
# The data disk. Nothing here may cost data: whatever is not understood stops the step.

FSTAB=/etc/fstab

# DATA_NOISE is set for a disk that starts as random bytes. Once it has been mounted here, someone has written them.
is_unwritten_noise() {
  [[ ${DATA_NOISE-} ]] && ! grep -qsF "$1 " "$FSTAB" && python3 tools/noise.py "$1"
}

format_if_blank() {
  local device=$1 status=0 type
  if ! is_unwritten_noise "$device"; then
    type=$(blkid --probe --output value --match-tag TYPE "$device") || status=$?
    [[ $type != ext4 ]] || return 0
    # blkid also finds nothing on a damaged file system; 256 MiB reaches past ext4's first spare superblock.
    if ((status != 2)) || ! cmp --silent --bytes 256MiB "$device" /dev/zero; then
      fail "$device is neither blank nor ext4${type:+ (it holds $type)}, so it was left alone. Repair it, or give up what it holds with down --delete-data; then run up again."
    fi
  fi
  say "formatting the blank data disk"
  mkfs.ext4 -q -m 0 -L gpurig-data "$device"
}

# Growing a mounted file system takes CAP_SYS_RESOURCE, which a container may lack.
grow() {
  local status=0
  ! resize2fs "$1" || return 0
  umount /data || return
  { e2fsck -fp "$1" || (($? == 1)); } && resize2fs "$1" || status=$?
  mount /data && return $status
}

# At a boot, before any service. In a container systemd mounts no device, and a guest is restarted when its disk grows.
mount_in_container() {
  [[ -e /run/systemd/container ]] || return 0
  mountpoint -q /data || mount /data
  ! mountpoint -q /data || grow "$(findmnt --fstab --noheadings --output SOURCE /data)"
}

has_size() {
  local rescan
  [[ -b $1 ]] || return 1
  (($(blockdev --getsize64 "$1") < $2 << 30)) || return 0
  # In case the kernel missed the cloud's notice.
  for rescan in "/sys/dev/block/$(mountpoint --devno "$1")"/device/rescan{,_controller}; do
    [[ ! -w $rescan ]] || echo 1 >"$rescan"
  done
  return 1
}

# wait_for_disk DEVICE GIB: the clouds attach and grow a disk some time after they say that they did.
wait_for_disk() {
  local left=300
  has_size "$@" || say "waiting for the data disk to show $2 GiB"
  until has_size "$@"; do
    ((--left > 0)) || fail "$1 is not there with $2 GiB after five minutes. Run up again once the cloud shows it so."
    sleep 1
  done
}

# Another VM may have known the login user by other ids. Files of other owners, such as containers', stay theirs.
take_over_data() {
  local ids uid gid
  ids=$(id -u "$1"):$(id -g "$1")
  IFS=: read -r uid gid <<<"$(stat --format %u:%g /data)"
  if [[ $uid != 0 && $uid:$gid != "$ids" && $(cat "$STATE/data-owner" 2>/dev/null || true) != "$ids" ]]; then
    say "giving the files of user $uid on /data to $1"
    # /data itself comes last, so that an interrupted run starts again.
    find /data -xdev -mindepth 1 \
      \( -uid "$uid" -exec chown --no-dereference "${ids%:*}" {} + \) , \
      \( -gid "$gid" ! -gid 0 -exec chgrp --no-dereference "${ids#*:}" {} + \)
  fi
  chown "$ids" /data
  echo "$ids" >"$STATE/data-owner"
}

# With no device, /data is a folder on the boot disk.
set_up_data() {
  local device=$1 owner=$2
  mkdir -p /data
  if [[ $device ]]; then
    retry 12 test -b "$device"
    if ! mountpoint -q /data; then
      [[ -z $(ls -A /data) ]] || fail "/data holds files that the disk would hide. Move them away, then run up again."
      format_if_blank "$device"
      touch "$FSTAB"
      sed -i '\|^[^#]\S*\s\+/data\s|d' "$FSTAB"
      printf '%s /data ext4 defaults,discard,nofail 0 2\n' "$device" >>"$FSTAB"
      mount /data
    fi
    [[ $(mountpoint --fs-devno /data) == "$(mountpoint --devno "$device")" ]] || fail "something other than $device is mounted at /data"
    grow "$device" || fail "/data could not grow while it is in use. Reboot the machine, then run up again."
  fi
  take_over_data "$owner"
  runuser -u "$owner" -- test -w /data || fail "/data is not writable by $owner"
}
