#!/usr/bin/env bash
# Everything that later steps take for granted, and the only reboot.
source lib/common.sh
source lib/apt.sh
source lib/disk.sh
source lib/keep.sh
source lib/kernel.sh
source lib/tools.sh
source lib/units.sh
[[ -z ${SIGNED_MODULE-} ]] || source lib/signed.sh

[[ -z $DATA_DEVICE ]] || wait_for_disk "$DATA_DEVICE" "$DATA_GB"
set_up_data "$DATA_DEVICE" "$LOGIN_USER"
[[ -z $DATA_DEVICE ]] || keep_home_and_jobs

say "updating apt's lists, and installing uv and rattler"
apt_update
make_tools_python
install_tools &
installers=$!
# So that an unattended upgrade cannot change the kernel before its headers are in.
hold_kernel
read -ra components <<<"${COMPONENTS-}"
enable_components "${components[@]}"
# An image's own driver needs nothing built, and its kernel must stay the one that the module fits.
if ! has_foreign_driver; then
  [[ -z ${SIGNED_MODULE-} ]] || choose_signed_kernel
  header_packages
fi
hold_kernel
disable_nouveau
wait $installers

ln -sf "$GPURIG/env.sh" /etc/profile.d/gpurig.sh
add_first_line ". $GPURIG/env.sh" "$(getent passwd "$LOGIN_USER" | cut -d: -f6)/.bashrc"

say "kernel $(boot_kernel), /data ready"
reboot_if_needed
