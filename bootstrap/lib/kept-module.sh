# shellcheck shell=bash
# Builds the kernel module once, and takes that build on later machines. Needs lib/driver-sources.sh.
# A copy is one file, KEY.SHA256.tar.zst. gpurig/remote/modules.py carries it between $MODULES and the deployer.

MODULES=/var/cache/gpurig/modules

# Prints DKMS's folder for the driver that we installed, which ends in NAME/VERSION.
dkms_folder() {
  local conf source
  for conf in $(owned_packages | xargs -r dpkg-query --listfiles | grep -x '/usr/src/[^/]*/dkms.conf'); do
    for source in /var/lib/dkms/*/*/source; do
      [[ ! $source/dkms.conf -ef $conf ]] || echo "${source%/source}"
    done
  done
}

# Covers the exact kernel, and the driver's whole source, which is another for each flavour.
module_key() {
  local kernel
  kernel=$(boot_kernel)
  {
    echo "$kernel $(uname -m) $MODULE $(dpkg-query --show "linux-headers-$kernel" || true)"
    cat "/lib/modules/$kernel/build/Module.symvers" || true
    (cd "$1/source" && find . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum)
  } | sha256sum | cut -c 1-64
}

is_whole() {
  local sum=${1%.tar.zst}
  sha256sum --check --status <<<"${sum##*.}  $1"
}

# copies_of KEY: the deployer's comes first.
copies_of() {
  compgen -G "$MODULES/$1.*.tar.zst" || true
  ! keeps_downloads || compgen -G "$KEPT/modules/$1.*.tar.zst" || true
}

# Tells the deployer which module this machine needs, and which copy of it the machine has.
ask_for_module() {
  local folder key copy kept=''
  folder=$(dkms_folder)
  [[ -d $folder ]] && ! has_dkms_module || return 0
  key=$(module_key "$folder")
  for copy in $(copies_of "$key"); do
    ! is_whole "$copy" || kept=${copy##*/}
  done
  printf '{"needs": "%s", "has": "%s"}\n' "$key" "$kept" >"$WORK/result.json"
}

# discard_module FOLDER: `dkms remove` would also unregister the source.
discard_module() {
  ! has_dkms_module || dkms uninstall "${1#/var/lib/dkms/}" -k "$(boot_kernel)"
  rm -rf "${1:?}/$(boot_kernel)"
}

# install_copy FOLDER COPY
install_copy() {
  local kernel file
  kernel=$(boot_kernel)
  is_whole "$2" && tar --extract --zstd --no-same-owner --file "$2" --directory "$1" "$kernel" || return
  for file in "$1/$kernel/$(uname -m)"/module/*.ko*; do
    [[ $(modinfo -F vermagic "$file") == "$kernel "* ]] || return
  done
  dkms install "${1#/var/lib/dkms/}" -k "$kernel" && [[ $(module_field version) == "${1##*/}" ]]
}

# take_module FOLDER: fails if there is no copy that fits.
take_module() {
  local copy
  for copy in $(copies_of "$(module_key "$1")"); do
    discard_module "$1"
    if install_copy "$1" "$copy"; then
      say "took the kept module, so nothing is compiled"
      [[ $copy == "$KEPT"/* ]] || keep_on_disk "$copy"
      rm -rf $MODULES
      return
    fi
    say "the kept module is damaged or does not fit"
    rm -f "$copy"
  done
  return 1
}

keep_on_disk() {
  keeps_downloads || return 0
  rm -rf "$KEPT/modules"
  keep_download "modules/${1##*/}" "$1"
}

# The user's steps wait for the machine's first module. Whatever ran before a later one may have changed the build.
is_untouched() {
  [[ ! -e $STATE/driver-module && -z $(find "$STATE/jobs/" -name status.json -newer "$STATE/steps/ready/lock" 2>/dev/null) ]]
}

# build_module FOLDER
build_module() {
  local kernel copy
  kernel=$(boot_kernel)
  discard_module "$1"
  say "building the $MODULE module; this takes minutes"
  dkms install "${1#/var/lib/dkms/}" -k "$kernel" || fail "the module does not build for $kernel; see make.log under /var/lib/dkms"
  rm -rf $MODULES
  is_untouched && mkdir -p $MODULES && tar --create --zstd --file $MODULES/new --directory "$1" "$kernel" || return 0
  copy=$(module_key "$1").$(sha256sum <$MODULES/new | cut -c 1-64).tar.zst
  mv $MODULES/new "$MODULES/$copy"
  keep_on_disk "$MODULES/$copy"
  printf '{"built": "%s"}\n' "$copy" >"$WORK/result.json"
}
