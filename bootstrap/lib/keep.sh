# shellcheck shell=bash
# Work that lives on the data disk, where the machine has one. keep/places.py says how.

KEEP=/usr/local/sbin/gpurig-keep

keeps_work() { [[ ! $ON_HOST && -e /etc/systemd/system/gpurig-keep.service ]]; }

# keep ACTION ARGUMENT...
keep() {
  local said
  keeps_work || return 0
  said=$($KEEP "$@")
  [[ -z $said ]] || say "$said"
}

# Needs lib/units.sh.
keep_home_and_jobs() {
  install -D --mode 644 --target-directory "$GPURIG/keep/gpurig_keep" keep/*.py
  install --mode 644 lib/disk.sh "$GPURIG/keep/"
  cat >gpurig-keep <<COMMAND
#!/usr/bin/python3 -IB
import sys
sys.path.append("$GPURIG/keep")
from gpurig_keep.__main__ import main
main(*sys.argv[1:])
COMMAND
  install -D gpurig-keep $KEEP

  # Not after data.mount, which would keep SSH waiting for a disk that is missing or being repaired.
  # Before every ordinary service: one that started in the empty home would keep the real one from being mounted.
  install_unit gpurig-keep-boot.service <<UNIT
[Unit]
Description=Mount the home and the jobs' records from the data disk
DefaultDependencies=no
After=sysinit.target
Before=basic.target

[Service]
Type=oneshot
ExecStartPre=-bash -c 'source $GPURIG/keep/disk.sh; mount_in_container'
ExecStart=$KEEP boot
TimeoutStartSec=180

[Install]
WantedBy=multi-user.target
UNIT
  install_unit gpurig-keep.service <<UNIT
[Unit]
Description=Copy work that is still on the boot disk to the data disk
After=data.mount gpurig-keep-boot.service

[Service]
ExecStart=$KEEP watch
KillMode=mixed
Nice=10
Restart=on-failure
RestartSec=60

[Install]
WantedBy=multi-user.target
UNIT
  systemctl enable --quiet --no-reload gpurig-keep-boot.service gpurig-keep.service
  # Flushed, since after the move a boot without them would show an empty home.
  sync "$KEEP" "$GPURIG"/keep/{disk.sh,gpurig_keep/*} /etc/systemd/system/{gpurig-keep*,multi-user.target.wants}
  keep login "$LOGIN_USER"
  systemctl reset-failed gpurig-keep.service 2>/dev/null || true
  systemctl restart gpurig-keep.service
}
