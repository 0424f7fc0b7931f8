#!/usr/bin/env bash
# Mounts the buckets in $MOUNTS, each through an rclone of its own under systemd.
source lib/common.sh
source lib/apt.sh
source lib/packages.sh

install_programs() {
  if ! is_installed fuse3; then
    # A machine that has been up for weeks has old lists.
    apt_update
    apt_install fuse3
  fi
  [[ $(cat "$PREFIX/installed" 2>/dev/null || true) != "$CONDA $CONDA_PINS" ]] || return 0
  say "installing rclone"
  conda_install "$PREFIX"
  echo "$CONDA $CONDA_PINS" >"$PREFIX/installed"
}
# A failure shows the end of the log, which would bury a refused bucket under this output.
(install_programs) >install.log 2>&1 || { cat install.log && exit 1; }

install -D --mode 644 --target-directory "$GPURIG/buckets/gpurig_buckets" buckets/*.py
cat >gpurig-buckets <<COMMAND
#!/usr/bin/python3 -IB
import sys
sys.path.append("$GPURIG/buckets")
from gpurig_buckets.__main__ import main
main()
COMMAND
install gpurig-buckets /usr/local/bin/

# Before anything is mounted, so that `verify` also clears up after a run that failed halfway.
write_env </dev/null
cat >"$GPURIG/env.d/$STEP.leave" <<LEAVE
set -e
[ ! -e /usr/local/bin/gpurig-buckets ] || /usr/local/bin/gpurig-buckets leave
rm -rf /usr/local/bin/gpurig-buckets $GPURIG/buckets
LEAVE

gpurig-buckets apply 2>refusal || { head -n -1 refusal && fail "$(tail -n 1 refusal)"; }
