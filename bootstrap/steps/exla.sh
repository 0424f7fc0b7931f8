#!/usr/bin/env bash
# What XLA needs besides CUDA and cuDNN, Hex and rebar, and a compiled Mix project.
source lib/common.sh
source lib/packages.sh
source lib/mix.sh
source lib/keep.sh

project=$PREFIX/project wheels=$PREFIX/wheels/nvidia
cache=/data/cache
[[ ! $ON_HOST ]] || cache=$GPURIG/cache

mix_variables() {
  set_var GPURIG_MIX_PROJECT "$project"
  set_var XLA_TARGET "$XLA_TARGET"
  set_var HEX_CACERTS_PATH "$SSL_CERT_FILE"
  set_var XLA_CACHE_DIR "$cache/xla"
  # Mix.install, which notebooks use, would take an EXLA that was compiled for another target.
  set_var MIX_INSTALL_DIR "$cache/mix/${PREFIX##*/}-$XLA_TARGET"
  if [[ $ON_HOST ]]; then
    # What Mix would keep in the user's home, where it could not be told from theirs.
    set_var MIX_HOME "$PREFIX/mix"
    set_var HEX_HOME "$PREFIX/hex"
  fi
  [[ $XLA_TARGET != cpu ]] || set_var EXLA_CPU_ONLY 1
  set_private_var HEX_MIRROR HEX_MIRROR_URL
}

# cuda_variables CUDA_HOME
cuda_variables() {
  local compilers=$1 library
  [[ ! -d $wheels/cuda_nvcc ]] || compilers=$wheels/cuda_nvcc
  set_var XLA_FLAGS "--xla_gpu_cuda_data_dir=$compilers"
  for library in nccl nvshmem; do
    [[ ! -d $wheels/$library ]] || prepend_var LD_LIBRARY_PATH "$wheels/$library/lib"
  done
}

say "installing what XLA needs from NVIDIA's wheels"
unpack_wheels "$PREFIX/wheels"
# XLA links two of NVSHMEM's plugins. ldconfig reads only files named lib*, and then lists each under its real name.
for plugin in "$wheels"/nvshmem/lib/nvshmem_*; do
  [[ ! -e $plugin ]] || ln -sf "${plugin##*/}" "${plugin%/*}/lib${plugin##*/}"
done

# The last run's variables must not come back: its XLA_TARGET would replace this run's.
rm -f "$GPURIG/env.d/$STEP.sh" "$GPURIG/envs/$STEP.sh"
load_env
run=(as_user)
if [[ ${OWN_TOOLKIT-} ]]; then
  # The machine's toolkit is another one, so EXLA's is in reach only after `activate exla`.
  mkdir -p "$GPURIG/envs"
  {
    printf '# name: exla\ngpurig_hide_toolkit\n'
    for folder in $OWN_TOOLKIT; do cat "$GPURIG/$folder/variables.sh"; done
    cuda_variables "$GPURIG/${OWN_TOOLKIT%% *}"
  } >"$GPURIG/envs/$STEP.sh"
  mix_variables | write_toolkit_env
  run+=(run-in exla)
else
  { mix_variables && cuda_variables "$CUDA_HOME"; } | write_toolkit_env
fi

for package in $MIX_PACKAGES; do
  override=''
  [[ " ${MIX_OVERRIDES-} " != *" ${package%=*} "* ]] || override=', override: true'
  printf '      {:%s, "%s"%s},\n' "${package%=*}" "${package#*=}" "$override"
done | sed '$s/,$//' >deps.txt
install -d -o "$LOGIN_USER" "$project"
keep add "$LOGIN_USER" "$project" "mix/${PREFIX##*/}"
install -d -o "$LOGIN_USER" "$project/config"
sed -e '/# PINNED/{r deps.txt' -e 'd}' tools/mix.exs >mix.exs
is_edited=''
write_unless_edited "$project/mix.exs" <mix.exs || is_edited=yes
write_unless_edited "$project/config/config.exs" <tools/config.exs || true
cd "$project"

say "installing Hex and rebar, and fetching the packages"
retry 3 as_user mix local.hex --force --if-missing
retry 3 as_user mix local.rebar --force --if-missing
if [[ $is_edited ]]; then
  # Its packages and its lock are the user's choice.
  tries 3 as_user mix deps.get || fail "the packages of your $project/mix.exs could not be fetched. Mend it, or copy mix.exs.gpurig over it."
else
  # An earlier run may have locked other packages.
  [[ ! -e mix.lock || -z $(locked_except "$MIX_PACKAGES") ]] || rm mix.lock
  get_packages "$MIX_PACKAGES"
fi

cache_xla "$XLA_URL" "$cache/xla/$XLA_FOLDER"
# shellcheck disable=SC2016 # for the user's shell
nifs=$(as_user sh -c 'echo "${XDG_CACHE_HOME:-$HOME/.cache}"')/rustler_precompiled/precompiled_nifs
cache_archive explorer "$EXPLORER_URL" "$nifs"
cache_archive tokenizers "$TOKENIZERS_URL" "$nifs"

# What EXLA's library is built from and with. Neither Mix nor EXLA's own cache notices another CUDA or system.
build_key() {
  echo "$XLA_TARGET $XLA_URL"
  cat mix.lock /etc/os-release
  # shellcheck disable=SC2016 # for the user's shell
  "${run[@]}" sh -c 'echo "${CUDA_HOME-} ${CUDNN_HOME-}"; nvcc --version; g++ --version; elixir --short-version; command -v erl' || true
}
key=$(build_key | sha256sum) record=_build/gpurig-exla.key
loads() { "${run[@]}" mix run -e 'IO.inspect(EXLA.Client.get_supported_platforms())'; }

if [[ $(cat $record 2>/dev/null || true) == "$key" ]] && "${run[@]}" mix compile && loads; then
  say "reusing the build for XLA_TARGET=$XLA_TARGET"
else
  say "compiling for XLA_TARGET=$XLA_TARGET; this takes minutes"
  as_user rm -rf $record _build/dev/lib/exla "$cache/xla/exla"
  "${run[@]}" env EXLA_FORCE_REBUILD=true mix compile ||
    fail "the Mix project does not compile. If the error is in your own files in $project, mend them or move them away."
fi

xla=deps/exla/cache/xla_extension/lib/libxla_extension.so
missing=$("${run[@]}" ldd "$xla" | awk '/=> not found/ { print $1 }' | sort -u | paste -sd ' ')
[[ -z $missing ]] || fail "XLA links libraries that are not installed: $missing"
loads || fail "EXLA compiled but does not load"
# Mix only warns of a native library that does not load.
"${run[@]}" mix run --no-start -e 'Enum.each([Explorer.PolarsBackend.Native, Tokenizers.Native], &Code.ensure_loaded!/1)' ||
  fail "the native library of Explorer or Tokenizers does not load"
as_user dd of=$record status=none <<<"$key"
say "Mix project in $project"
