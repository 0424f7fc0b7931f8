#!/usr/bin/env bash
# The toolkit out of NVIDIA's installer, with a gcc that its nvcc accepts.
# The installer is unpacked, not run. Run, it writes to /tmp and the user's home, crashes on another user's log,
# and in 10.1 and 10.2 puts cuBLAS under /usr. Its driver is never touched.
source lib/common.sh
source lib/packages.sh
source lib/toolkit.sh

# From CUDA 11 on, each component is a tree of its own. Most have include and lib64 as links into targets/.
merge_components() {
  local component entry
  mkdir -p "$PREFIX/$CUDA_LIBRARIES" "$PREFIX/targets/x86_64-linux/include"
  ln -s "$CUDA_LIBRARIES" "$PREFIX/lib64"
  ln -s targets/x86_64-linux/include "$PREFIX/include"
  for component in unpacked/builds/*/; do
    case $(basename "$component") in
      *nsight* | *samples | *documentation | *demo_suite | *nvvp | integration | nvidia_fs) continue ;;
    esac
    for entry in "$component"*; do
      [[ -d $entry && ! -L $entry ]] || continue
      mkdir -p "$PREFIX/${entry##*/}"
      cp --recursive --no-dereference --preserve=mode --remove-destination "$entry/." "$PREFIX/${entry##*/}/"
    done
    rm -rf "$component"
  done
}

unpack() {
  say "downloading NVIDIA's installer for CUDA $VERSION, which is several GB"
  fetch_checked "$URL" "$SHA256" cuda.run
  sh cuda.run --noexec --nox11 --target "$WORK/unpacked" || fail "the installer does not unpack; is the disk full?"
  rm -rf cuda.run "$PREFIX"
  if [[ -d unpacked/builds/cuda_nvcc ]]; then
    merge_components
  elif [[ -d unpacked/builds/cuda-toolkit ]]; then
    mv unpacked/builds/cuda-toolkit "$PREFIX"
  elif compgen -G 'unpacked/run_files/cuda-linux*.run' >/dev/null; then
    sh unpacked/run_files/cuda-linux*.run --noexec --nox11 --target "$WORK/unpacked/toolkit"
    (cd unpacked/toolkit && HOME=$PWD PERL5LIB=. perl ./install-linux.pl --prefix="$PREFIX")
  else
    fail "$URL is not an installer of the CUDA toolkit"
  fi
  # The oldest have no targets/.
  if [[ ! -d $PREFIX/$CUDA_LIBRARIES ]]; then
    mkdir -p "$PREFIX/${CUDA_LIBRARIES%/*}"
    ln -s ../../lib64 "$PREFIX/$CUDA_LIBRARIES"
  fi
  [[ -e $PREFIX/lib ]] || ln -s "$CUDA_LIBRARIES" "$PREFIX/lib"
  # As root, tar keeps the owners that the files had at NVIDIA.
  [[ $ON_HOST ]] || chown -hR root: "$PREFIX"
  chmod -R u+w,go=u-w "$PREFIX"
  # nvcc searches these for gcc before the caller's PATH. NVCC_PREPEND_FLAGS came only with 11.5.
  printf '\nPATH += %s:\n' "$PREFIX/compiler/commands" >>"$PREFIX/bin/nvcc.profile"
  echo "$SHA256" >"$PREFIX/installer.sha256"
}

remove_installer() { rm -rf "$WORK/cuda.run" "$WORK/unpacked"; }
at_exit remove_installer
grep -qsxF "$SHA256" "$PREFIX/installer.sha256" || unpack

say "installing a compiler for it"
conda_install "$PREFIX/compiler"
mkdir -p "$PREFIX/compiler/commands"
for command in gcc g++; do
  ln -sf "../bin/x86_64-conda-linux-gnu-$command" "$PREFIX/compiler/commands/$command"
done

{
  set_var CUDA_HOME "$PREFIX"
  prepend_var PATH "$PREFIX/bin"
  prepend_var LD_LIBRARY_PATH "$PREFIX/$CUDA_LIBRARIES"
} | offer_variables
use_prefix "$PREFIX"

[[ -e $PREFIX/lib64/libcublas.so ]] || fail "the installer had no cuBLAS"
check_nvcc

# An image's own toolkit keeps its place.
classic=/usr/local/cuda-$VERSION
if [[ ! $ON_HOST && (! -e $classic || $(readlink "$classic") == "$GPURIG"/*) ]]; then
  ln -sfn "$PREFIX" "$classic"
fi
say "CUDA $VERSION in $PREFIX"
