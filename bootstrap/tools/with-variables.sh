#!/usr/bin/env bash
# Runs a command, or a shell, with the stack's env and secrets: with-variables [COMMAND...]
for gpurig_file in "${0%/*}"/../secrets/variables/*; do
  IFS= read -r -d '' gpurig_value <"$gpurig_file"
  export "${gpurig_file##*/}=$gpurig_value"
done
exec -- "${@:-${SHELL:-bash}}"
