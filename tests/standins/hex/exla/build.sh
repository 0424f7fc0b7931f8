#!/usr/bin/env bash
# build.sh PRIV ERTS: the native side of the stand-in. It finds CUDA and keeps its cache as the real EXLA does.
set -euo pipefail
priv=$1 erts=$2
xla=$PWD/cache/xla_extension/lib
mkdir -p "$priv"

if [[ ! -e cache/libexla.so || ${EXLA_FORCE_REBUILD-} == true ]]; then
  cuda=()
  if [[ -z ${EXLA_CPU_ONLY-} ]]; then
    nvcc -Xcompiler -fPIC -c c_src/runtime.cc -o cache/runtime.o
    cuda=(-DWITH_CUDA -I"$(dirname "$(command -v nvcc)")/../include" cache/runtime.o)
  fi
  g++ -shared -fPIC -I"$erts/include" c_src/nif.cc "${cuda[@]}" -o cache/libexla.so \
    -L"$xla" -Wl,-rpath,"$xla" -Wl,--no-as-needed -lxla_extension -Wl,-z,now
fi
ln -sf "$PWD/cache/libexla.so" "$priv/"
