#!/usr/bin/env bash
# Makes what xla, tokenizers and explorer keep on GitHub, in public/github, and puts the checksums into packages/*.
set -euo pipefail
here=$PWD
erts=$(erl -noshell -eval 'io:format("~s/erts-~s", [code:root_dir(), erlang:system_info(version)]), halt().')
CUDA_13=(
  libcudart.so.13 libcublas.so.13 libcublasLt.so.13 libcudnn.so.9 libcufft.so.12 libcusolver.so.12
  libcusparse.so.12 libcupti.so.13 libnvJitLink.so.13 libnvrtc.so.13 libnvrtc-builtins.so.13.0 libnccl.so.2
  libnvshmem_host.so.3 nvshmem_bootstrap_uid.so.3 nvshmem_transport_ibrc.so.3
)
cd "$(mktemp -d)"

# release PACKAGE VERSION NAME CONTENT: prints the archive's checksum.
release() {
  local file=$here/public/github/elixir-nx/$1/releases/download/v$2/$3
  mkdir -p "${file%/*}"
  tar -czf "$file" "$4"
  sha256sum <"$file" | cut -d' ' -f1
}

# xla VERSION TARGET SONAME...: XLA comes prebuilt, so it names its libraries whether or not they are installed.
xla() {
  local version=$1 platform=x86_64-linux-gnu-$2 soname name
  shift 2
  mkdir -p names xla_extension/lib
  for soname; do gcc -shared -nostdlib -Wl,-soname,"$soname" -x assembler /dev/null -o "names/$soname"; done
  gcc -shared -x c /dev/null -Lnames -Wl,--no-as-needed "${@/#/-l:}" -o xla_extension/lib/libxla_extension.so
  if [[ $version == 0.4.* ]]; then
    release xla "$version" "xla_extension-$platform.tar.gz" xla_extension >/dev/null
  else
    name=xla_extension-$version-$platform.tar.gz
    echo "$(release xla "$version" "$name" xla_extension)  $name" >>"$here/packages/xla-$version/checksum.txt"
  fi
}

# nifs PACKAGE CRATE MODULE: each release has many archives, of which one fits.
nifs() {
  local folder version variant library
  printf '#include <erl_nif.h>\nstatic ErlNifFunc none[0];\nERL_NIF_INIT(%s, none, 0, 0, 0, 0)\n' "$3" >nif.c
  gcc -shared -fPIC -I"$erts/include" nif.c -o nif.so
  for folder in "$here/packages/$1"-*; do
    version=${folder##*-}
    {
      echo '%{'
      for variant in 2.1{5,6}-{aarch64,x86_64}-unknown-linux-gnu{--legacy_cpu,}; do
        library=lib$2-v$version-nif-$variant.so
        cp nif.so "$library"
        echo "  \"$library.tar.gz\" => \"sha256:$(release "$1" "$version" "$library.tar.gz" "$library")\","
      done
      echo '}'
    } >"$folder/checksum-$3.exs"
  done
}

for package in "$here"/packages/xla-*; do
  xla "${package##*-}" cpu
  xla "${package##*-}" cuda13 "${CUDA_13[@]}"
done
nifs tokenizers ex_tokenizers Elixir.Tokenizers.Native
nifs explorer explorer Elixir.Explorer.PolarsBackend.Native
