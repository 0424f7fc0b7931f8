#!/usr/bin/env bash
# A step: NVIDIA's own libcuda where a driver puts it, and in /opt/one-device a layer over it.
source lib/common.sh
source lib/packages.sh

conda_install /opt/compat
real=$(find /opt/compat -name 'libcuda.so.*.*')
cp "$real" /usr/lib/x86_64-linux-gnu/
ldconfig

# The layer takes libcuda's name, so the real one needs another of the same length.
mkdir -p /opt/one-device
LC_ALL=C sed 's/libcuda\.so\.1/libreal.so.1/' "$real" >/opt/one-device/libreal.so.1
gcc -shared -fPIC /var/tmp/libcuda/one-device.c -o /opt/one-device/libcuda.so.1 \
  -Wl,-soname,libcuda.so.1,--no-as-needed,-rpath,/opt/one-device /opt/one-device/libreal.so.1
ln -sf libcuda.so.1 /opt/one-device/libnvidia-ml.so.1
