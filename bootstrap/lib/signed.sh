# shellcheck shell=bash
# Ubuntu's ready-built modules. Each is for one kernel and one build of the driver, and the archive keeps only the
# driver's current build. Needs lib/apt.sh and lib/kernel.sh, and to install, lib/driver-sources.sh and lib/lean.sh.

# offers_signed_module KERNEL: asked as for an empty machine, since the driver that is here would be removed first.
offers_signed_module() {
  local packages
  read -ra packages <<<"$PACKAGES"
  apt-get --simulate --no-install-recommends -o APT::Cmd::Pattern-Only=true -o Dir::State::status=/dev/null \
    -o Dir::Etc::PreferencesParts=/dev/null -o Dir::Cache::pkgcache= install "$SIGNED_MODULE-$1" "${packages[@]}" >/dev/null
}

# For `prepare`, which reboots into it.
choose_signed_kernel() {
  local kernel current
  kernel=$(boot_kernel)
  if is_installed "$SIGNED_MODULE-$kernel" || offers_signed_module "$kernel"; then return; fi
  current=$(install_current_kernel --simulate | sed -n 's/^Inst linux-image-\([0-9]\S*\) .*/\1/p' | sort -V | tail -n 1) || true
  current=${current:-$kernel}
  offers_signed_module "$current" ||
    fail "apt has no $SIGNED_MODULE-$current that fits its driver. Try again later, or set software.driver.source to nvidia."
  say "the archive has no signed module for $kernel any more: moving to $current"
  install_current_kernel || fail "apt could not install $current"
}

fits_driver_here() {
  local simulation
  simulation=$(apt_get install --simulate --no-remove --no-install-recommends "$1") &&
    ! grep -Eq '^Inst \S*nvidia\S* \[' <<<"$simulation"
}

fetch_from_signed() {
  local kernel package
  kernel=$(boot_kernel)
  package=$SIGNED_MODULE-$kernel
  if [[ $PREVIOUS == "$WANTED" && $(module_field version) ]] && is_installed "$package"; then return; fi
  apt_update_if_stale
  offers_signed_module "$kernel" ||
    fail "apt has no $package that fits its driver. Install Ubuntu's current kernel and reboot, or set software.driver.source to nvidia."
  [[ $PREVIOUS == "$WANTED" ]] || return 0
  # A repair. The module was deleted, or someone installed another kernel, whose module may need a later driver.
  if is_installed "$package" || ! fits_driver_here "$package"; then
    [[ $kernel == "$(uname -r)" ]] || ! nvidia-smi ||
      fail "the module for $kernel would cost the running kernel its driver. Remove that kernel, or reboot and run gpurig doctor --fix."
    PREVIOUS="$WANTED, which has no module for $kernel"
  fi
}

install_from_signed() {
  local packages
  read -ra packages <<<"$PACKAGES"
  leanly install_owned "$SIGNED_MODULE-$(boot_kernel)" "${packages[@]}" "${BESIDES[@]}"
}

# DKMS signs too, with a key that no firmware knows, and its folder ranks above this one.
has_signed_module() {
  [[ $(module_field filename) == */kernel/nvidia-* && $(module_field signer) ]]
}
