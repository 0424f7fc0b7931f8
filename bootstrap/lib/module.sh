# shellcheck shell=bash
# Loads the NVIDIA module, and puts the reason for a failure in the step's log for the doctor. Needs lib/apt.sh.

# show_build_errors SINCE_FILE FOLDER...: dpkg and DKMS say only that a build failed.
show_build_errors() {
  find "${@:2}" \( -name make.log -o -name nvidia-installer.log \) -newer "$1" \
    -exec grep --with-filename --max-count=5 -E '(:|fatal) error:|^ *ERROR:' {} + 2>/dev/null || true
}

show_kernel_messages() {
  dmesg 2>/dev/null | grep -iE 'nvrm|nvidia|nouveau|lockdown' | tail -n 20 || true
}

# load_module NAME
load_module() {
  local extra said
  said=$(modprobe "$1" 2>&1) && return
  echo "$said"
  # Ubuntu keeps drm and video, which some branches link, out of its cloud kernels' main package.
  extra=linux-modules-extra-$(uname -r)
  if [[ $SOURCE != preinstalled && $said == *"Unknown symbol"* && $(apt-cache madison "$extra") ]]; then
    say "installing $extra"
    apt_install "$extra"
    modprobe "$1" && return
  fi
  show_kernel_messages
  return 1
}
