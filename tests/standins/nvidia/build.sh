#!/usr/bin/env bash
# Makes stand-ins for NVIDIA's downloads under ./public. Runs in the guest, and needs gpg and dpkg-dev.
#   build.sh repository PATH KEY SIGNER VERSION...   KEY goes into the keyring package; SIGNER signs the index
#   build.sh dkms                                    Debian 13's, which later repositories then carry and demand
#   build.sh ubuntu_archive VERSION                  Ubuntu's own build of a driver, in an unsigned repository
#   build.sh runfile VERSION
#   build.sh kernel NUMBER                           kernel 6.1.0-NUMBER-cloud-amd64, in an unsigned repository
#   build.sh signed_archive CHANGE...                Ubuntu's kernels and signed modules, in an unsigned repository
set -euo pipefail
cd "$(dirname "$0")"
export GNUPGHOME=$PWD/keys
mkdir -p public
root=$(mktemp -d)

# put PATH [MODE]: a file of the next package, from stdin.
put() { install -D -m "${2:-644}" /dev/stdin "$root/$1"; }

# pack NAME VERSION [FIELD...]
pack() {
  printf '%s\n' "Package: $1" "Version: $2" 'Architecture: all' 'Maintainer: gpurig' 'Description: stand-in' "${@:3}" |
    put DEBIAN/control
  [[ ! -d $root/etc ]] || find "$root/etc" -type f -printf '/etc/%P\n' | put DEBIAN/conffiles
  chmod 755 "$root"
  # Kept if it is there, so that publishing again leaves checksums as they are.
  [[ -e $folder/$1_$2_all.deb ]] || dpkg-deb --root-owner-group -Zgzip --build "$root" "$folder"
  rm -r "${root:?}"/*
}

# module_source VERSION FLAVOUR FOLDER
module_source() {
  local file license=NVIDIA
  [[ $2 != open ]] || license='Dual MIT/GPL'
  for file in module/*; do
    sed "s|@VERSION@|$1|; s|@LICENSE@|$license|" "$file" | put "$3/${file##*/}"
  done
}

# whole_tree VERSION FOLDER
whole_tree() {
  local part
  module_source "$1" open "$2/kernel-open"
  rm "$root/$2/kernel-open/dkms.conf"
  for part in drm uvm; do cp "$root/$2"/kernel-open/{nvidia,"nvidia-$part"}.c; done
  put "$2/Makefile" <tree/Makefile
  sed "s|@VERSION@|$1|" tree/dkms.conf | put "$2/dkms.conf"
}

dkms() {
  local apart=(-o Dir::Etc::SourceList="$root/list" -o Dir::State::Lists="$root/lists" -o Dir::Cache="$root")
  mkdir -p "$root/lists/partial"
  sed -nE 's/ (bookworm|trixie) main.*/ trixie main/p' /etc/apt/sources.list >"$root/list"
  apt-get "${apart[@]}" -o Acquire::Languages=none update
  apt-get "${apart[@]}" download dkms
  mv dkms_*.deb dkms.deb
}

# dkms_package NAME VERSION FLAVOUR [FIELD...]
dkms_package() {
  local dkms=dkms
  [[ ! -e dkms.deb ]] || { dkms='dkms (>= 3.1.8)' && cp dkms.deb "$folder"; }
  if [[ $3 == open ]]; then whole_tree "$2" "usr/src/nvidia-$2"; else module_source "$2" "$3" "usr/src/nvidia-$2"; fi
  printf '#!/bin/sh\nexec /usr/lib/dkms/common.postinst nvidia %s\n' "$2" | put DEBIAN/postinst 755
  printf '#!/bin/sh\ndkms remove nvidia/%s --all || true\n' "$2" | put DEBIAN/prerm 755
  pack "$1" "$2-1" "Depends: $dkms" 'Provides: nvidia-module' 'Conflicts: nvidia-module' "${@:4}"
}

# By name or source, and by version: not by where a package comes from.
pinning_package() {
  local packages='nvidia-kernel-* nvidia-driver-cuda nvidia-persistenced libcuda1 src:nvidia-graphics-drivers-580'
  printf 'Package: %s\nPin: version %s*\nPin-Priority: 1000\n' "$packages" "$1" | put etc/apt/preferences.d/nvidia-driver-pin
  pack "nvidia-driver-pinning-$1" "$1-1" 'Provides: nvidia-driver-pinning' 'Conflicts: nvidia-driver-pinning'
}

fabric_package() {
  printf '[Service]\nExecStart=sleep infinity\n\n[Install]\nWantedBy=multi-user.target\n' |
    put lib/systemd/system/nvidia-fabricmanager.service
  pack "$@"
}

# Left out of the pins, so that the step itself has to find the driver's version.
fabric_packages() {
  if ((${1%%.*} >= 620)); then
    pack libnvidia-fmdrv1 "$1-1"
    fabric_package nvidia-fabricmanager-direct 2.0.0-1 'Depends: libnvidia-fmdrv1'
  else
    fabric_package nvidia-fabricmanager "$1-1"
  fi
}

programs() {
  put usr/bin/nvidia-smi 755 <nvidia-smi.sh
  put usr/bin/nvidia-modprobe 755 <nvidia-modprobe.sh
}

debian_packages() {
  dkms_package nvidia-kernel-open-dkms "$1" open
  dkms_package nvidia-kernel-dkms "$1" proprietary
  pack libcuda1 "$1-1" 'Recommends: nvidia-kernel-dkms'
  pack nvidia-persistenced "$1-1"
  programs
  pack nvidia-driver-cuda "$1-1" "Depends: libcuda1 (= $1-1)"
}

# As they are named up to branch 580, by NVIDIA and by Ubuntu alike.
ubuntu_packages() {
  local branch=${1%%.*} name
  local source="Source: nvidia-graphics-drivers-$branch"
  dkms_package "nvidia-dkms-$branch-open" "$1" open "$source"
  programs
  for name in nvidia-utils libnvidia-{compute,decode,encode,gl}; do pack "$name-$branch" "$1-1" "$source"; done
  pack nvidia-open "$1-1" "Depends: nvidia-dkms-$branch-open, nvidia-utils-$branch, libnvidia-gl-$branch"
}

# index ORIGIN: writes the list of packages, and prints the release file.
index() {
  dpkg-scanpackages --multiversion . >Packages
  printf 'Origin: %s\nDate: %s\nSHA256:\n %s %s Packages\n' \
    "$1" "$(date -Ru)" "$(sha256sum <Packages | cut -d' ' -f1)" "$(wc -c <Packages)"
}

ubuntu_archive() {
  local folder=public/ubuntu
  mkdir -p $folder
  ubuntu_packages "$1"
  rm $folder/nvidia-open_*
  cd $folder
  index Ubuntu >Release
}

repository() {
  local folder=public/$1 keyring=usr/share/keyrings/cuda-archive-keyring.gpg key version
  mkdir -p "$folder"
  install -d -m 700 keys
  for key in "$2" "$3"; do
    gpg --list-keys "=$key" &>/dev/null || gpg --batch --passphrase '' --quick-generate-key "$key" ed25519 sign never
  done
  gpg --export "=$2" | put "$keyring"
  # A dead address, where the real package names NVIDIA's.
  echo "deb [signed-by=/$keyring] http://127.0.0.1:9/debian12/x86_64/ /" | put etc/apt/sources.list.d/cuda-debian12-x86_64.list
  pack cuda-keyring 1.1-1
  pack nvlsm 2025.06-1
  pack infiniband-diags 99-1

  for version in "${@:4}"; do
    pinning_package "${version%%.*}"
    pinning_package "$version"
    if [[ $1 == */ubuntu* ]]; then ubuntu_packages "$version"; else debian_packages "$version"; fi
    fabric_packages "$version"
  done

  cd "$folder"
  index NVIDIA | gpg --local-user "=$3" --clearsign >InRelease
  gpgconf --kill gpg-agent
}

runfile() {
  module_source "$1" open open
  module_source "$1" proprietary proprietary
  put nvidia-smi <nvidia-smi.sh
  { sed "s/@VERSION@/$1/" runfile.sh && tar -czC "$root" .; } >"public/NVIDIA-Linux-x86_64-$1.run"
}

# shellcheck source=tests/standins/nvidia/kernel.sh
source kernel.sh
# shellcheck source=tests/standins/nvidia/signed.sh
source signed.sh
"$@"
rm -r "$root"
