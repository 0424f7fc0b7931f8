# shellcheck shell=bash
# For steps that install systemd units.

# install_unit NAME <TEXT: a reload can take the GPUs from running containers, so only a changed unit gets one.
install_unit() {
  local file=/etc/systemd/system/$1 is_changed=''
  cat >"$1"
  [[ ! -e $file ]] || cmp --silent "$1" "$file" || is_changed=yes
  install --mode 644 "$1" "$file"
  [[ -z $is_changed && $(systemctl show --property=NeedDaemonReload "$1") != *=yes ]] || systemctl daemon-reload
}

# On a host, `verify` runs as the user, and must be able to delete the record of a step that has left the stack.
[[ -z $ON_HOST ]] || chown --reference "$GPURIG" "$STATE/steps/$STEP"
