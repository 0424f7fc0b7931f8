#!/usr/bin/env bash
# The first step on another provider's server: is it what the program says? The plan was made without a look at it.
source lib/common.sh
source lib/apt.sh
source lib/kernel.sh
source lib/sshd.sh

[[ -d /run/systemd/system ]] ||
  fail "address: The server does not run systemd, as in a rented container. Use a stack file with \`cloud: host\`."

# Before the checks, since cloud-init may be installing the driver.
systemctl is-system-running --wait || true
if command -v cloud-init >/dev/null; then cloud-init status --wait || true; fi
[[ -z $RETIRE_HOST_KEY ]] || retire_host_key

# The module counts too, because nvidia-smi reports no version unless the driver reaches a GPU.
module=$(module_field version 2>/dev/null) || true
if ! lines=$(MODULE_VERSION=$module python3 -B -m server.check); then
  # A cause is one line. The others show below it, as the end of the log.
  tail -n +2 <<<"$lines"
  fail "$(head -n 1 <<<"${lines:-the server could not be inspected}")"
fi
[[ -z $lines ]] || say "$lines"

# Some images log in as root and have no sudo, which the other steps and `gpurig` use.
if ! command -v sudo >/dev/null; then
  say "installing sudo"
  apt_update
  apt_install sudo
fi

exec bash steps/ready.sh
