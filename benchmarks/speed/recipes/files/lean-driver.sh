#!/usr/bin/env bash
# lean-driver.sh KERNEL PACKAGE...: installs the packages, and builds the module as gpurig does.
set -e
export WORK=/opt/rig KCFLAGS=-g0 DEBIAN_FRONTEND=noninteractive
cd $WORK
install -D dkms.sh shims/dkms
install -D update-initramfs.sh shims/update-initramfs
install -D no-drm.sh driver/no-drm.sh
apt-get install --yes --no-install-recommends -o DPkg::Path="$WORK/shims:/usr/sbin:/usr/bin:/sbin:/bin" "${@:2}"
dkms autoinstall -k "$1"
