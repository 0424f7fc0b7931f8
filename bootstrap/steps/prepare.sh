#!/usr/bin/env bash
# Everything that later steps take for granted, and the only reboot.
source lib/common.sh
source lib/apt.sh
source lib/disk.sh
source lib/keep.sh
source lib/kernel.sh
source lib/tools.sh
source lib/units.sh

[[ -z $DATA_DEVICE ]] || wait_for_disk "$DATA_DEVICE" "$DATA_GB"
set_up_data "$DATA_DEVICE" "$LOGIN_USER"
[[ -z $DATA_DEVICE ]] || keep_home_and_jobs

say "installing build tools and kernel headers"
apt_update
# First, so that an unattended upgrade cannot change the kernel under the headers.
hold_kernel
modules=()
# An image's own driver needs nothing built, and its kernel must stay the one that the module fits.
if ! has_foreign_driver; then modules=(dkms "$(header_packages)"); fi
apt_install build-essential "${modules[@]}" ca-certificates curl python3-venv git rsync tmux unzip wget htop
hold_kernel
disable_nouveau

[[ -x $GPURIG/tools/bin/pip ]] || python3 -m venv "$GPURIG/tools"
install_tools

ln -sf "$GPURIG/env.sh" /etc/profile.d/gpurig.sh
add_first_line ". $GPURIG/env.sh" "$(getent passwd "$LOGIN_USER" | cut -d: -f6)/.bashrc"

kernel=$(boot_kernel)
[[ -f /lib/modules/$kernel/build/Makefile ]] || has_foreign_driver || fail "there are no headers for $kernel"
say "kernel $kernel, /data ready"
reboot_if_needed
