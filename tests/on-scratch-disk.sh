#!/usr/bin/env bash
# Runs a command with pytest's temporary folders, and so the guests, on a throwaway file system.
# It neither flushes nor discards. A disk that discards at once takes a minute to delete a guest.
set -euo pipefail

as_root=()
((EUID == 0)) || as_root=(sudo)
folder=$(mktemp -d /tmp/disk.XXXX)
trap 'rm -f "$folder.img"; rmdir "$folder"' EXIT
truncate --size "${SCRATCH_SIZE:-60G}" "$folder.img"
"${as_root[@]}" mkfs.ext4 -q -m 0 -O ^has_journal -E "root_owner=$EUID:$(id -g)" "$folder.img"
"${as_root[@]}" mount -o loop,nobarrier,noatime,noinit_itable "$folder.img" "$folder"
trap '"${as_root[@]}" umount --lazy "$folder"; rm "$folder.img"; rmdir "$folder"' EXIT

PYTEST_DEBUG_TEMPROOT=$folder "$@"
