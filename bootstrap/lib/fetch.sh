# shellcheck shell=bash
# Downloads. Every step has this, through lib/common.sh.

STALL_SECONDS=60

# fetch_once URL FILE: the address may hold a token, so it is no argument.
fetch_once() {
  printf 'url = "%s"\n' "$(printf '%s\n' "$1" | sed 's/[\\"]/\\&/g')" |
    curl --fail --location --silent --show-error --connect-timeout 30 --speed-limit 1000 \
      --speed-time $STALL_SECONDS --globoff --output "$2" --config -
}

# fetch_unchecked URL FILE: curl's own --retry gives up on a transfer that was cut short.
fetch_unchecked() {
  tries 4 fetch_once "$1" "$2" && return
  rm -f "$2"
  return 1
}

# fetch_checked URL SHA256 FILE
fetch_checked() {
  if ! keeps_downloads; then
    download_checked "$@"
  elif ! take_kept "files/$2" "$2" "$3"; then
    download_checked "$@"
    keep_download "files/$2" "$3"
  fi
}

# As fetch_checked, for a file that the caller keeps.
download_checked() {
  fetch_unchecked "$1" "$3" || fail "could not download $1"
  if ! sha256sum --check --status <<<"$2  $3"; then
    rm "$3"
    fail "$1 does not have the expected checksum $2; it was not used"
  fi
}
