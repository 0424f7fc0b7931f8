# shellcheck shell=bash
# One way to install per source, and one way back. Needs lib/apt.sh and lib/kernel.sh, and to install, lib/lean.sh.
# A fetch_from_* runs while the old driver is still there, so it changes nothing outside $WORK.

# The driver's own packages among those that we installed: these are held, and purged on a change of driver.
OWNED=$STATE/driver-packages
# Of two pins on a package the first counts, so this name sorts before NVIDIA's.
UBUNTU_PIN=/etc/apt/preferences.d/00-gpurig-driver
WANTED="$SOURCE $VERSION $MODULE"
PREVIOUS=$(cat "$STATE/driver" 2>/dev/null || true)

# shellcheck source=bootstrap/lib/signed.sh
[[ $SOURCE != signed ]] || source lib/signed.sh

install_owned() {
  local simulation
  simulation=$(apt_get install --simulate --no-upgrade --no-install-recommends "$@") || {
    echo "$simulation"
    fail "apt cannot install $*"
  }
  # Noted first, so that a half-finished install can be removed too.
  awk '$1 == "Inst" && $2 ~ /nvidia|cuda|^libnv/ { print $2 }' <<<"$simulation" >>"$OWNED"
  apt_install "$@"
}

owned_packages() {
  [[ -s $OWNED ]] || return 0
  dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' | awk '$1 != "not-installed" { print $2 }' |
    { grep -xFf "$OWNED" || true; }
}

hold_owned() {
  local packages
  mapfile -t packages < <(owned_packages)
  ((${#packages[@]} == 0)) || apt_mark hold "${packages[@]}"
}

# hold_preinstalled VERSION: an unattended upgrade of an image's driver would leave its libraries unfit for the module.
hold_preinstalled() {
  local packages
  mapfile -t packages < <(dpkg-query --show --showformat '${db:Status-Status} ${binary:Package} ${Version}\n' |
    awk -v version="$1" '{ sub(/^[0-9]+:/, "", $3) } $1 == "installed" && $2 ~ /nvidia|cuda|^libnv/ && index($3 "-", version "-") == 1 { print $2 }')
  ((${#packages[@]} == 0)) || apt_mark hold "${packages[@]}"
}

# A module must be built by the compiler that built its kernel. Prints that one, if the archive has it.
module_compiler() {
  local compiler
  compiler=$(kernel_compiler)
  [[ -z $compiler || -z $(apt-cache madison "$compiler") ]] || echo "$compiler"
}

use_kernel_compiler() {
  local compiler
  compiler=$(kernel_compiler)
  [[ -z $compiler ]] || ! is_installed "$compiler" || export CC=$compiler
}

# install_driver_files PACKAGE...: the driver, the kernel's headers and compiler, and these packages.
install_driver_files() {
  local kernel
  kernel=$(boot_kernel)
  [[ $PREVIOUS || -z $(module_field version) ]] ||
    fail "driver $(module_field version) is here already. Set software.driver.source to preinstalled, or remove it."
  ask_for_head_start
  [[ $SOURCE == distro ]] || apt_install curl
  "fetch_from_$SOURCE"
  mapfile -t BESIDES < <(module_compiler)
  BESIDES+=("$@")
  [[ -f /lib/modules/$kernel/build/Makefile ]] || BESIDES+=("linux-headers-$kernel")
  # Where the installer itself builds the module, the tools must be there first.
  if [[ $ON_HOST || $SOURCE == runfile ]]; then
    apt_install "${BESIDES[@]}"
    use_kernel_compiler
    without_debug_info
  fi
  if [[ $PREVIOUS && $PREVIOUS != "$WANTED" ]]; then
    say "removing the driver that was here: $PREVIOUS"
    remove_driver
  fi
  echo "$WANTED" >"$STATE/driver"
  "install_from_$SOURCE"
  rm -f "$HEAD_START"
  hold_owned
  [[ -f /lib/modules/$kernel/build/Makefile ]] || fail "there are no headers for $kernel"
}

has_dkms_module() {
  grep -q '^nvidia.*: installed' <<<"$(dkms status -k "$(boot_kernel)")"
}

# install_packages [PIN]
install_packages() {
  local components packages
  read -ra components <<<"$COMPONENTS"
  read -ra packages <<<"$PACKAGES"
  enable_components "${components[@]}"
  # apt reads pins when it starts, so the pin needs a run of its own.
  if (($#)); then
    apt_update
    install_owned "$1"
  else
    apt_update_if_stale
  fi
  leanly install_owned "${packages[@]}" "${BESIDES[@]}"
}

fetch_from_distro() { :; }
install_from_distro() { install_packages; }

# repository_entry KEY FILE_FOR_A_SECRET_ADDRESS
repository_entry() {
  printf 'deb [signed-by=%s] %s/ /\n' "$1" "$(apt_address REPOSITORY "${REPOSITORY//#/%23}" "$2")"
}

fetch_from_nvidia() {
  # Apart from the machine's own sources, where a bad one would break every later apt-get update.
  local apart=(-o Dir::Etc::SourceList="$WORK/nvidia.list" -o Dir::Etc::SourceParts=/dev/null
    -o Dir::State::Lists="$WORK/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
  fetch_checked "$REPOSITORY/$KEYRING" "$KEYRING_SHA256" "$WORK/keyring.deb"
  dpkg-deb --extract "$WORK/keyring.deb" "$WORK/keyring"
  repository_entry "$WORK"/keyring/usr/share/keyrings/*.gpg "$WORK/nvidia.mirror" >"$WORK/nvidia.list"
  mkdir -p "$WORK/lists/partial"
  apt_get "${apart[@]}" update --error-on=any ||
    fail "the index of $REPOSITORY is missing, altered or not signed by its keyring's key; it was not used"
  grep -qxF "nvidia-driver-pinning-$VERSION" <<<"$(apt-cache "${apart[@]}" pkgnames)" ||
    fail "$REPOSITORY has no pinning package for driver $VERSION. Change software.driver.version."
}

install_from_nvidia() {
  local list key
  # One that was here before us may serve other people's packages.
  is_installed cuda-keyring || echo cuda-keyring >>"$OWNED"
  list=$(find "$WORK/keyring" -name '*.list' -printf '/%P')
  will_change "$list"
  # Even over an installed one: another mirror may have another key under the same version.
  wait_for_apt
  dpkg --force-confold --install "$WORK/keyring.deb"
  # The package's own list names NVIDIA's address, even when it came from a mirror.
  key=$(dpkg-query --listfiles cuda-keyring | grep '/keyrings/.*\.gpg$')
  will_change /etc/apt/gpurig-nvidia.mirror
  rm -f /etc/apt/gpurig-nvidia.mirror "$WORK/nvidia.mirror"
  repository_entry "$key" /etc/apt/gpurig-nvidia.mirror >"$list"
  # Ubuntu's own driver has the same package names, and NVIDIA's pin would take whichever of the two is ahead.
  will_change "$UBUNTU_PIN"
  printf '%s\n' 'Package: src:nvidia-graphics-drivers*' 'Pin: release o=Ubuntu' 'Pin-Priority: -1' >"$UBUNTU_PIN"
  install_packages "nvidia-driver-pinning-$VERSION"
}

fetch_from_runfile() {
  if [[ $PREVIOUS != "$WANTED" ]] || ! has_dkms_module; then
    fetch_checked "$RUNFILE_URL" "$RUNFILE_SHA256" "$WORK/driver.run"
  fi
}

install_from_runfile() {
  local flavour
  [[ -e $WORK/driver.run ]] || return 0
  # --kernel-module-type came with branch 555.
  if ((${VERSION%%.*} >= 555)); then
    flavour=--kernel-module-type=$MODULE
  elif [[ $MODULE == open ]]; then
    flavour=-m=kernel-open
  fi
  rm -f "$HEAD_START"
  say "building the $MODULE module; this takes minutes"
  sh "$WORK/driver.run" --silent --dkms --no-drm --kernel-name="$(boot_kernel)" ${flavour:+"$flavour"} ||
    fail "NVIDIA's installer failed; see also /var/log/nvidia-installer.log"
  rm "$WORK/driver.run"
}

remove_driver() {
  local packages module
  if ! in_container && [[ -d /sys/module/nvidia ]]; then
    systemctl stop nvidia-fabricmanager.service || true
    systemctl stop nvidia-persistenced.service || true
    for module in nvidia_peermem nvidia_uvm nvidia_drm nvidia_modeset nvidia; do
      [[ ! -d /sys/module/$module ]] || rmmod "$module" ||
        fail "the old driver is in use. Stop what runs on the GPU, then run up again."
    done
  fi
  if command -v nvidia-uninstall >/dev/null; then nvidia-uninstall --silent; fi
  mapfile -t packages < <(owned_packages)
  ((${#packages[@]} == 0)) || apt_get purge --allow-change-held-packages "${packages[@]}"
  rm -f "$OWNED" "$UBUNTU_PIN" /etc/modprobe.d/gpurig-no-drm.conf
}
