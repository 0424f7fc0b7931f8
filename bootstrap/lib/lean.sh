# shellcheck shell=bash
# Spares the driver's install what a machine without a display does not need. An existing host is spared nothing.

# Other steps put off their large downloads while this file exists, so that the compile starts first.
HEAD_START=$STATE/downloading

ask_for_head_start() {
  at_exit "rm -f '$HEAD_START'"
  touch "$HEAD_START"
}

# DKMS strips it anyway. Where the headers hold a vmlinux, the build first makes BTF of it.
without_debug_info() {
  [[ $ON_HOST || -e /lib/modules/$(boot_kernel)/build/vmlinux ]] || export KCFLAGS=-g0
}

# leanly COMMAND...: for the apt run that installs the driver.
leanly() {
  mkdir -p "$WORK/bin"
  [[ $ON_HOST ]] || install driver/dkms.sh "$WORK/bin/dkms"
  # Ubuntu's may hold an earlier driver's module.
  if [[ -z $ON_HOST && -z $PREVIOUS ]] && command -v update-initramfs >/dev/null; then
    install driver/update-initramfs.sh "$WORK/bin/update-initramfs"
  fi
  cat >"$WORK/apt.conf" <<CONF
DPkg::Path "$WORK/bin:/usr/sbin:/usr/bin:/sbin:/bin";
DPkg::Pre-Invoke { "rm -f '$HEAD_START'"; };
CONF
  APT_CONFIG=$WORK/apt.conf "$@"
}
