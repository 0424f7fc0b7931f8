# shellcheck shell=bash
# For build.sh: Ubuntu's archive of kernels, -server drivers and signed modules, under their real names and
# dependencies. As there, a name keeps only its newest version, and the packages of older kernels stay.

# instead NAME VERSION [FIELD...]
instead() {
  rm -f "$folder/$1"_*
  pack "$@"
}

# ubuntu_kernel ABI: it cannot boot.
ubuntu_kernel() {
  local name=6.17.0-$1-gcp version=6.17.0-$1.1 file
  for file in Makefile include/linux/module.h; do put "lib/modules/$name/build/$file" <"headers/$file"; done
  pack "linux-headers-$name" "$version"
  for file in "boot/vmlinuz-$name" "boot/config-$name" "lib/modules/$name/modules."{order,builtin}; do
    put "$file" </dev/null
  done
  put DEBIAN/preinst 755 <<'SCRIPT'
#!/bin/sh
while [ -e /run/hold-install ]; do touch /run/install-is-held; sleep 0.1; done
SCRIPT
  printf '#!/bin/sh\ndepmod %s\n' "$name" | put DEBIAN/postinst 755
  pack "linux-image-$name" "$version"
  instead linux-image-gcp "$version" "Depends: linux-image-$name"
  instead linux-headers-gcp "$version" "Depends: linux-headers-$name"
  instead linux-gcp "$version" "Depends: linux-image-gcp (= $version), linux-headers-gcp (= $version)"
}

# exclusive NAME: the fields that keep a package apart from its other branches, and from NVIDIA's.
exclusive() { printf 'Provides: %s\nConflicts: %s\nReplaces: %s' "$1${2:+, $2}" "$1" "$1"; }

# ubuntu_driver BUILD
ubuntu_driver() {
  local branch=${1%%.*} version=$1-0ubuntu0.24.04.1 name open
  local server=$branch-server source="Source: nvidia-graphics-drivers-$branch-server"
  local common=nvidia-kernel-common-$server
  rm -f "$folder/nvidia-firmware-$server"-*
  pack "nvidia-firmware-$server-$1" "$version" "$source"
  instead "$common" "$version" "$source" "Depends: nvidia-firmware-$server-$1" "$(exclusive nvidia-kernel-common "$common-$1")"
  # There is no nvidia-modprobe.
  put usr/bin/nvidia-smi 755 <nvidia-smi.sh
  for name in nvidia-utils libnvidia-{compute,cfg1,decode,encode}; do
    instead "$name-$server" "$version" "$source" "Depends: $common-$1" "$(exclusive "$name")"
  done
  instead "nvidia-compute-utils-$server" "$version" "$source" "Depends: libnvidia-compute-$server"
  for open in '' -open; do
    instead "nvidia-kernel-source-$server$open" "$version" "$source" "$(exclusive nvidia-kernel-source)"
    instead "nvidia-headless-no-dkms-$server$open" "$version" "$source" "Depends: $common (<= $1-1), $common (>= $1)$(
      printf ", %s (= $version)" "nvidia-kernel-source-$server$open" {libnvidia-{compute,cfg1},nvidia-compute-utils}-"$server"
    )"
  done
}

# ubuntu_fabric BUILD
ubuntu_fabric() {
  local branch=${1%%.*}
  rm -f "$folder/nvidia-fabricmanager-$branch"_*
  fabric_package "nvidia-fabricmanager-$branch" "$1-0ubuntu0.24.04.1" "Depends: nvidia-kernel-common-$branch-server-$1"
}

# signature_of FILE: what the kernel's sign-file appends.
signature_of() {
  [[ -e signer.pem ]] ||
    openssl req -x509 -newkey rsa:2048 -nodes -subj '/CN=Stand-in Module Signing' -keyout signer.pem -out signer.pem 2>/dev/null
  openssl cms -sign -binary -noattr -nocerts -outform DER -signer signer.pem -in "$1" | python3 -c '
import struct, sys
signed = sys.stdin.buffer.read()
sys.stdout.buffer.write(signed + struct.pack(">2xB5xI", 2, len(signed)) + b"~Module signature appended~\n")'
}

# module_object BUILD LICENSE FILE
module_object() { sed "s|@VERSION@|$1|; s|@LICENSE@|$2|" module/nvidia.c | gcc -Iheaders/include -xc -c - -o "$3"; }

# ubuntu_modules ABI BUILD: a later build for the same kernel has a higher version.
ubuntu_modules() {
  local kernel=6.17.0-$1-gcp version=6.17.0-$1.1+$2 branch=${2%%.*}
  local server=$branch-server place=lib/modules/$kernel/kernel/nvidia-${branch}srv
  local needs="linux-image-$kernel | linux-image-unsigned-$kernel"
  needs+=", nvidia-kernel-common-$server (<= $2-1), nvidia-kernel-common-$server (>= $2)"

  module_object "$2" 'Dual MIT/GPL' open.ko
  { cat open.ko && signature_of open.ko; } | put "$place-open/nvidia.ko"
  printf '#!/bin/sh\ndepmod %s || true\n' "$kernel" | tee postrm | put DEBIAN/postinst 755
  put DEBIAN/postrm 755 <postrm
  instead "linux-modules-nvidia-$server-open-$kernel" "$version" "Depends: $needs"

  # The proprietary module is linked on the machine, and then gets the signature of the same bytes.
  module_object "$2" NVIDIA nvidia.o
  ld.bfd -r nvidia.o -o nvidia.ko
  put "$place/bits/nvidia.o" <nvidia.o
  sha256sum nvidia.ko | put "$place/bits/SHA256SUMS"
  instead "linux-objects-nvidia-$server-$kernel" "$version" 'Depends: binutils'
  signature_of nvidia.ko | put "$place/bits/nvidia.ko.sig"
  instead "linux-signatures-nvidia-$kernel" "$version"
  put DEBIAN/postinst 755 <<SCRIPT
#!/bin/sh -e
cd /$place/bits
ld.bfd -r nvidia.o -o nvidia.ko
sha256sum --check SHA256SUMS
cat nvidia.ko nvidia.ko.sig >../nvidia.ko
rm nvidia.ko
depmod $kernel
SCRIPT
  printf '#!/bin/sh\nrm -f /%s/nvidia.ko\n' "$place" | put DEBIAN/prerm 755
  put DEBIAN/postrm 755 <postrm
  instead "linux-modules-nvidia-$server-$kernel" "$version" \
    "Depends: $needs, linux-signatures-nvidia-$kernel (= $version), linux-objects-nvidia-$server-$kernel (= $version)"
}

# signed_archive CHANGE...: each is one of the functions above without its prefix, with its arguments.
signed_archive() {
  local folder=public/signed change words
  mkdir -p $folder
  for change; do
    read -ra words <<<"ubuntu_$change"
    "${words[@]}"
  done
  (cd $folder && index Ubuntu >Release)
}
