#!/usr/bin/env bash
# One of the user's own scripts, as `ssh host command` would run it.
source lib/common.sh

command=("$BASH" -eo pipefail "$WORK/script")
if [[ $(head -c 2 script) == '#!' ]]; then
  chmod +x script
  command=("$WORK/script")
fi

account=$LOGIN_USER
[[ -z $AS_ROOT ]] || account=root
home=$(getent passwd "$account" | cut -d: -f6)
# Without the runner's variables, which a script may use for its own ends.
launch=(env -u STEP -u STATE -u WORK -u LOGIN_USER -u AS_ROOT -u ON_HOST -u SECRET_PARAMETERS --)
launch+=("HOME=$home" "USER=$account" "LOGNAME=$account")
[[ ! -x $GPURIG/bin/with-variables ]] || launch+=("$GPURIG/bin/with-variables")
launch+=("$(command -v python3)" -I -S "$WORK/tools/with_variables.py" "${command[@]}")

run() {
  cd "$home" || cd /
  if [[ -z $AS_ROOT ]]; then
    as_user "${launch[@]}"
    return
  fi
  load_env
  # Root's files would lock the login user out of the caches.
  for name in $(compgen -e); do [[ ${!name} != /data/cache/* ]] || unset "$name"; done
  "${launch[@]}"
}

say "running $STEP as $account"
(run) </dev/null 3<variables || fail "your script ended with status $?"
say "$STEP is done"
