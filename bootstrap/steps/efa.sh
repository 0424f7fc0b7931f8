#!/usr/bin/env bash
# AWS's EFA driver, libfabric and NCCL plugin, and the settings that make NCCL use them.
source lib/common.sh
source lib/apt.sh
source lib/kernel.sh
source lib/toolkit.sh

LIBFABRIC=/opt/amazon/efa
# Outside $GPURIG, whose libraries an environment with its own CUDA hides.
RUNTIME=/usr/local/lib/gpurig-efa

find_plugin() {
  find /opt/amazon/ofi-nccl -name 'libnccl-net*.so' 2>/dev/null | sort | tail -n 1 || true
}

run_installer() {
  wait_for_apt
  (cd aws-efa-installer && APT_CONFIG=$WORK/apt.conf ./efa_installer.sh "$@")
}

install_efa() {
  local options=(-y --skip-mpi --no-verify)
  if in_container; then options+=(--skip-kmod); fi
  say "installing EFA $VERSION"
  fetch_checked "$URL" "$SHA256" efa.tar.gz
  tar --extract --file efa.tar.gz --no-same-owner
  # Other steps use apt meanwhile.
  echo 'DPkg::Lock::Timeout "600";' >"$WORK/apt.conf"
  # Noted first, so that half an install is not taken for an image's own.
  : >"$STATE/efa"
  retry 3 run_installer "${options[@]}"
  echo "$SHA256" >"$STATE/efa"
  rm -rf efa.tar.gz aws-efa-installer
  if ((DEVICES)); then
    modprobe --remove efa_nv_peermem || true
    modprobe --remove efa || say "the old EFA module is in use, and stays until the next boot"
  fi
}

check_devices() {
  local found
  # Ubuntu keeps RDMA's core out of some cloud kernels' main package.
  modprobe ib_uverbs || { apt_install "linux-modules-extra-$(uname -r)" && modprobe ib_uverbs; }
  modprobe efa || fail "the EFA module does not load"
  modprobe efa_nv_peermem || true
  udevadm settle || true
  # Each device is listed once for each fabric that it serves.
  found=$({ "$LIBFABRIC/bin/fi_info" -p efa -t FI_EP_RDM || true; } | awk '$1 == "domain:"' | sort -u | wc -l)
  ((found == DEVICES)) || fail "libfabric finds $found of $DEVICES EFA devices; see fi_info -p efa"
}

if [[ ! -e $STATE/efa && $(find_plugin) ]]; then
  say "keeping the image's EFA software"
elif ! grep -qsxF "$SHA256" "$STATE/efa"; then
  install_efa
fi
plugin=$(find_plugin)
[[ $plugin ]] || fail "the EFA installer left no NCCL plugin in /opt/amazon/ofi-nccl"
lacking=$(LD_LIBRARY_PATH=$LIBFABRIC/lib ldd "$plugin" | awk '/not found/ && $1 !~ /^libcuda/ { print $1 }')
[[ -z $lacking ]] || fail "$plugin lacks ${lacking//$'\n'/, }"
if ((DEVICES)); then check_devices; fi

# libfabric reaches a GPU's memory only if it can open the runtime by this name, which no wheel has.
mkdir -p "$RUNTIME"
ln -sfn "$CUDA_PREFIX/$CUDA_LIBRARIES/libcudart.so" "$RUNTIME/libcudart.so"

# The installer lifts this limit for logins alone, and jobs and Ray are units.
for manager in system user; do
  printf '[Manager]\nDefaultLimitMEMLOCK=infinity\n' |
    install -D --mode 644 /dev/stdin "/etc/systemd/$manager.conf.d/gpurig-efa.conf"
done
systemctl daemon-reload

{
  prepend_var PATH "$LIBFABRIC/bin"
  for folder in "$RUNTIME" "$LIBFABRIC/lib" "${plugin%/*}"; do prepend_var LD_LIBRARY_PATH "$folder"; done
  if ((DEVICES)); then
    [[ -e ${plugin%/*}/libnccl-net.so ]] || set_var NCCL_NET_PLUGIN ofi
    # Named, so that NCCL fails where it would fall back to TCP unseen.
    set_var NCCL_NET "AWS Libfabric"
    set_var FI_PROVIDER efa
    # Data loaders that fork run out of huge pages.
    set_var FI_EFA_USE_HUGE_PAGE 0
  fi
} | write_env
if ((DEVICES)); then say "libfabric finds $DEVICES EFA devices"; else say "EFA is installed, but there is no device to try"; fi
