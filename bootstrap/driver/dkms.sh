#!/bin/sh
# What the driver's packages find as `dkms`. They may add their module, and the `driver` step builds it.
case "$*" in
  build*nvidia* | install*nvidia* | autoinstall*) exit 0 ;;
esac
if [ "${1-}" = add ]; then
  for conf in /usr/src/nvidia*/dkms.conf; do
    if grep -qs nvidia-drm "$conf" && ! grep -q gpurig "$conf"; then
      # Debian loads it at boot, and its failure would fail the unit that loads modules.
      echo 'install nvidia-drm modprobe nvidia-modeset' >/etc/modprobe.d/gpurig-no-drm.conf
      { cat "$conf" && echo && cat "$WORK/driver/no-drm.sh"; } >"$conf.new" && mv "$conf.new" "$conf"
    fi
  done
fi
PATH=${PATH#*:} exec dkms "$@"
