# shellcheck shell=bash
# What `verify` does on Linux and on a Mac alike. Probes run as the login user and print "check|STATUS|NAME|DETAIL" lines.

planned() { [[ " $STEPS " == *" $1 "* ]]; }
check() { printf 'check|%s|%s|%s\n' "$@" >>checks; }
probe() {
  local name=$1
  shift
  as_user "$@" | tee -a checks || fail "the $name probe failed${HINT-}"
}

# Steps have no delete, so one that left the stack is taken out of the environment here. Its files stay.
forget_unplanned_steps() {
  local file name
  for file in "$GPURIG"/env.d/*.sh; do
    name=$(basename "$file" .sh)
    if [[ -e $file ]] && ! planned "$name"; then
      # A step that keeps something running leaves a script that ends it.
      [[ ! -e ${file%.sh}.leave ]] || bash "${file%.sh}.leave" || fail "could not end $name, which has left the stack"
      rm -rf "$file" "$STATE/steps/$name/record.json" "$GPURIG/envs/$name.sh" "$GPURIG/jupyter/kernels/$name"
      rm -f "${file%.sh}".{conf,leave}
    fi
  done
  if compgen -G "$GPURIG/env.d/*.conf" >/dev/null; then refresh_loader; fi
}

# probe_toolkit COMMAND...: the machine's CUDA and cuDNN, as the loader finds them, or by name among other toolkits.
probe_toolkit() {
  local path=()
  ! may_have_other_toolkits || path=("LD_LIBRARY_PATH=$CUDNN_HOME/lib:$CUDA_HOME/targets/x86_64-linux/lib")
  probe CUDA env ${path[@]+"${path[@]}"} "$@"
}

run_probes_of_steps() {
  local words
  while read -ra words <&3; do
    ((${#words[@]})) || continue
    say "running the ${words[0]} probe"
    probe "${words[@]}" "$GPUS"
  done 3<<<"$PROBES"
}
