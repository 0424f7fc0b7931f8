# shellcheck shell=bash
# The kernel that will boot, which is not always the one that is running. Needs lib/apt.sh.

boot_kernel() {
  find /boot -maxdepth 1 -name 'vmlinuz-*' -printf '%f\n' | sed 's/^vmlinuz-//' | sort -V | tail -n 1
}

# A container runs its host's kernel: modules can be built there, never loaded.
in_container() {
  systemd-detect-virt --quiet --container
}

# What follows the version and the ABI: cloud-amd64 in 6.1.0-37-cloud-amd64 and 6.12.48+deb13-cloud-amd64, gcp in
# 6.8.0-1021-gcp.
kernel_flavour() {
  sed -E 's/^[^-]+-([0-9][^-]*-)?//' <<<"$1"
}

# module_field FIELD, of the NVIDIA module for the kernel that will boot. Debian names it nvidia-current.
module_field() {
  local kernel name
  kernel=$(boot_kernel)
  for name in nvidia nvidia-current nvidia-current-open; do
    if modinfo -k "$kernel" -F "$1" "$name" 2>/dev/null; then return; fi
  done
}

has_foreign_driver() {
  [[ ! -e $STATE/driver && $(module_field version) ]]
}

# The installed packages through which the next kernel would come: linux-image-cloud-amd64, linux-gcp,
# linux-image-aws-lts-24.04, and Ubuntu's signed linux-modules-nvidia-580-server-open-gcp.
kernel_metapackages() {
  dpkg-query --show --showformat '${db:Status-Status} ${Package} ${Depends}\n' | metapackages_of "$(boot_kernel)"
}

# metapackages_of KERNEL, from lines of "STATUS NAME DEPENDENCIES"
metapackages_of() {
  tr -d , | awk -v kernel="$1" '
    $1 == "installed" && $2 ~ /^linux-/ && !index($2, kernel) { packages[$2] = $0 }
    END {
      for (name in packages) if (index(packages[name] " ", "-" kernel " ")) direct[name]
      for (name in packages) {
        found = name in direct
        for (other in direct) if (index(packages[name] " ", " " other " ")) found = 1
        if (found) print name
      }
    }' | sort
}

# install_current_kernel [OPTION...]: all metapackages together, since Ubuntu's depend on each other's exact versions.
# shellcheck disable=SC2120 # lib/signed.sh passes one
install_current_kernel() {
  local packages
  mapfile -t packages < <(kernel_metapackages)
  [[ ${packages[*]} == *linux-image-* ]] || packages+=("linux-image-$(kernel_flavour "$(boot_kernel)")")
  apt_get install --no-install-recommends --allow-change-held-packages "$@" "${packages[@]}"
}

# Prints the package that gives headers for the kernel that will boot.
header_packages() {
  local kernel
  kernel=$(boot_kernel)
  [[ $kernel ]] || fail "there is no kernel in /boot"
  if ! is_installed "linux-headers-$kernel" && [[ -z $(apt-cache madison "linux-headers-$kernel") ]]; then
    [[ -z ${ON_HOST-} ]] ||
      fail "apt has no linux-headers-$kernel. Install them, or a current kernel with its headers, then run up again."
    say "the archive has no headers for $kernel any more: moving to the current kernel" >&2
    install_current_kernel >&2 || fail "apt could not install a current kernel"
    kernel=$(boot_kernel)
  fi
  echo "linux-headers-$kernel"
}

# The compiler that built the kernel, which on Ubuntu 22.04 is newer than the system's.
kernel_compiler() {
  sed -n 's/^CONFIG_GCC_VERSION=\([0-9]\+\)[0-9]\{4\}$/gcc-\1/p' "/boot/config-$(boot_kernel)" 2>/dev/null || true
}

# A kernel that arrives unattended would boot without the driver's module.
hold_kernel() {
  local packages
  mapfile -t packages < <(kernel_metapackages)
  ((${#packages[@]} == 0)) || apt_mark hold "${packages[@]}"
}

disable_nouveau() {
  local file=/etc/modprobe.d/gpurig-nouveau.conf kernel initrd
  kernel=$(boot_kernel)
  initrd=/boot/initrd.img-$kernel
  will_change "$file"
  mkdir -p /etc/modprobe.d
  printf 'blacklist nouveau\noptions nouveau modeset=0\n' >"$file"
  # Cloud kernels have no nouveau, which spares them a new initramfs.
  if [[ ! -e $initrd ]] || ! modinfo -k "$kernel" nouveau >/dev/null 2>&1; then return; fi
  grep -q "${file#/}" <<<"$(lsinitramfs "$initrd" || lsinitrd "$initrd" || true)" && return
  if command -v update-initramfs >/dev/null; then
    update-initramfs -u -k "$kernel"
  else
    dracut --force "$initrd" "$kernel"
  fi
}

reboot_if_needed() {
  if in_container; then
    return
  elif [[ $(uname -r) != "$(boot_kernel)" ]]; then
    request_reboot "$(uname -r) is running and $(boot_kernel) is installed"
  elif [[ -d /sys/module/nouveau ]]; then
    request_reboot "nouveau holds the GPU"
  fi
}
