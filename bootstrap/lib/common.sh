# shellcheck shell=bash
# Sourced first by every step. The runner sets STEP, STATE, WORK and the step's parameters as variables,
# and sends all output to the step's log.
set -Eeuo pipefail

export DEBIAN_FRONTEND=noninteractive
# On an existing host the runner sets both.
export GPURIG=${GPURIG:-/opt/gpurig} ON_HOST=${ON_HOST-}

# Parameters that are too long to be exported arrive as files.
for long_parameter in "${WORK:-.}"/long/*; do
  [[ ! -e $long_parameter ]] || printf -v "${long_parameter##*/}" %s "$(<"$long_parameter")"
done

system_certificates() {
  local file=/etc/ssl/certs/ca-certificates.crt red_hat=/etc/pki/tls/certs/ca-bundle.crt
  if [[ ! -e $file && -e $red_hat ]]; then echo $red_hat; else echo $file; fi
}

# Tools that ship their own certificate list must honour the machine's extra ones.
SSL_CERT_FILE=$GPURIG/certificates.pem
[[ -e $SSL_CERT_FILE ]] || SSL_CERT_FILE=$(system_certificates)
export SSL_CERT_FILE PIP_CERT=$SSL_CERT_FILE

# One short line for the person who is watching.
say() {
  printf '%s\n' "$*" | tee -a "$WORK/progress"
}

fail() {
  printf '%s\n' "$*" >"$WORK/cause"
  touch "$WORK/cause.final"
  exit 1
}

note_failed_command() {
  [[ -e $WORK/cause.final ]] || printf '%s ended with status %s\n' "$BASH_COMMAND" "$1" >"$WORK/cause"
}
trap 'note_failed_command $?' ERR

# at_exit COMMAND: a second `trap` would replace the first. The command finds the script's status in EXIT_STATUS.
at_exit() {
  AT_EXIT="${AT_EXIT-}$1;"
  trap 'EXIT_STATUS=$?; eval "$AT_EXIT"' EXIT
}

# will_change FILE...: call before writing a file outside $GPURIG, so that an existing host can be put back.
will_change() { :; }
# shellcheck source=bootstrap/lib/notes.sh
[[ ! -e lib/notes.sh ]] || source lib/notes.sh

RETRY_SECONDS=5

# tries TIMES COMMAND...: whether it succeeded in the end.
tries() {
  local left=$1
  shift
  until "$@"; do
    ((--left > 0)) || return 1
    sleep $RETRY_SECONDS
  done
}

# retry TIMES COMMAND...
retry() {
  tries "$@" || fail "${*:2} kept failing"
}

# shellcheck source=bootstrap/lib/fetch.sh
[[ ! -e lib/fetch.sh ]] || source lib/fetch.sh
# shellcheck source=bootstrap/lib/private.sh
[[ ! -e lib/private.sh ]] || source lib/private.sh
keeps_downloads() { false; }
# shellcheck source=bootstrap/lib/kept-downloads.sh
[[ ! -e lib/kept-downloads.sh ]] || source lib/kept-downloads.sh

# The runner reboots once this step has succeeded, and the next step proves it by the boot id.
request_reboot() {
  say "a reboot is needed: $*"
  printf '%s %s\n' "$(</proc/sys/kernel/random/boot_id)" "$STEP" >"$STATE/reboot-requested"
}

# Runs a command as the login user, in the environment that `ssh host command` gets.
as_user() {
  local become=()
  [[ $ON_HOST ]] || become=(runuser -u "$LOGIN_USER" --)
  # shellcheck disable=SC2016 # for the inner shell
  ${become[@]+"${become[@]}"} bash -c '. "$0" && exec "$@"' "$GPURIG/env.sh" "$@"
}

# Each step owns one file of the machine's environment: { set_var ...; prepend_var ...; } | write_env
set_var() { printf 'export %s=%q\n' "$1" "$2"; }
prepend_var() { printf 'gpurig_prepend %s %q\n' "$1" "$2"; }
write_env() {
  cat >"$GPURIG/env.d/$STEP.new"
  mv "$GPURIG/env.d/$STEP.new" "$GPURIG/env.d/$STEP.sh"
}

# As write_env, for a toolkit. On LD_LIBRARY_PATH its libraries would replace those that a wheel brings, so they go into
# the loader's cache, which ranks lower. The variable stays where it must beat another toolkit, unless $WHEELS_FIRST.
write_toolkit_env() {
  local lines on_path='^gpurig_prepend LD_LIBRARY_PATH '
  lines=$(cat)
  if [[ ! $ON_HOST ]]; then
    sed -n "s/$on_path//p" <<<"$lines" >"$GPURIG/env.d/$STEP.conf"
    echo "include $GPURIG/env.d/*.conf" >/etc/ld.so.conf.d/000-gpurig.conf
    refresh_loader
  fi
  if may_have_other_toolkits && [[ ! ${WHEELS_FIRST-} ]]; then
    write_env <<<"$lines"
  else
    sed "/$on_path/d" <<<"$lines" | write_env
  fi
}
may_have_other_toolkits() { [[ $ON_HOST || -e /usr/local/cuda ]]; }
refresh_loader() {
  # Under a name of its own, since another step's ldconfig may be writing beside it.
  ldconfig -X -C "/etc/ld.so.cache.$STEP"
  mv "/etc/ld.so.cache.$STEP" /etc/ld.so.cache
}

load_env() {
  # shellcheck source=bootstrap/tools/env.sh
  source "$GPURIG/env.sh"
}
