#!/usr/bin/env bash
# Runs the script $CHECK on a machine with $SERVICES. The last such check then starts them, and adds their health.
source lib/common.sh

# shellcheck disable=SC2086 # names hold no spaces
services() { as_user "$GPURIG/services/control" "$1" $SERVICES; }

if [[ $PAUSES ]]; then
  say "stopping any service while the probes need the GPUs"
  services pause
fi
if ! bash "$CHECK"; then
  services resume
  exit 1
fi
[[ $STARTS ]] || exit 0

services verify | while IFS= read -r line; do
  case $line in
    say\|*) say "${line#*|}" ;;
    check\|*) echo "$line" >>checks ;;
    fault\|*) fail "${line#*|}" ;;
    *) echo "${line#log|}" ;;
  esac
done
python3 tools/report.py <checks >result.json
