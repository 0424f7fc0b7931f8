# shellcheck shell=bash
# Fetching for the Mix project in the current folder.

# Prints the packages in mix.lock, as NAME=VERSION.
locked_packages() {
  sed -nE 's/^ *"(\w+)": \{:hex, [^,]+, "([^"]+)".*/\1=\2/p' mix.lock
}

# locked_except PINS
locked_except() {
  locked_packages | { grep -vxF "${1// /$'\n'}" || true; } | paste -sd ' '
}

# get_packages PINS [OPTION...]: for a package without a pin, Hex would take whatever was published last.
get_packages() {
  local unpinned
  retry 3 as_user mix deps.get "${@:2}"
  unpinned=$(locked_except "$1")
  [[ -z $unpinned ]] || fail "Hex chose packages that are not pinned, so nothing was compiled: $unpinned"
}

# That kept no copy to compare with, had another first line, and pinned fewer packages.
is_of_earlier_release() {
  local plain=(sed -E '/^# gpurig /d; s/(, override: true)?\},?$//')
  [[ ! -e $1.gpurig && -z $(comm -23 <("${plain[@]}" "$1" | sort -u) <("${plain[@]}" "$WORK/offered" | sort -u)) ]]
}

# write_unless_edited FILE <TEXT: fails if the user has edited it. FILE.gpurig holds what we last offered.
write_unless_edited() {
  local status=0
  cat >"$WORK/offered"
  if [[ ! -s $1 ]] || cmp --silent "$1" "$1.gpurig" || cmp --silent "$1" "$WORK/offered" || is_of_earlier_release "$1"; then
    as_user dd of="$1" status=none <"$WORK/offered" || fail "could not write $1"
  else
    say "${1##*/} has been edited, so it stays; gpurig's own is ${1##*/}.gpurig"
    status=1
  fi
  as_user dd of="$1.gpurig" status=none <"$WORK/offered" || fail "could not write $1.gpurig"
  return $status
}

# archive_checksum PACKAGE NAME: from xla's checksum.txt, or from the checksum-MODULE.exs of rustler_precompiled.
archive_checksum() {
  cat "deps/$1"/checksum* | tr -s '[:space:]' ' ' |
    grep -oP "[0-9a-f]{64}(?= \Q$2\E )|\"\Q$2\E\" => \"sha256:\K[0-9a-f]{64}"
}

# The packages would download these archives themselves, with no mirror and no time limit, and keep one that broke
# off. They download nothing that is in their cache already.

# cache_archive PACKAGE URL FOLDER
cache_archive() {
  local name=${2##*/} sha256
  sha256=$(archive_checksum "$1" "$name") || fail "the package $1 has no checksum for $name"
  cache_checked_archive "$sha256" "$2" "$3"
}

# cache_xla URL FOLDER: an old xla has no checksum but the lock's. Only a throwaway guest downloads it without one.
cache_xla() {
  if [[ $XLA_HAS_CHECKSUMS ]]; then
    cache_archive xla "$@"
  elif [[ $XLA_SHA256 ]]; then
    cache_checked_archive "$XLA_SHA256" "$@"
  elif [[ $XLA_IS_TRIAL ]]; then
    cache_unchecked_archive "$@"
  elif ! as_user gzip --test "$2/${1##*/}" 2>/dev/null; then
    fail "nothing pins the checksum of ${1##*/}, so it was not downloaded. Run \`gpurig lock\` on the stack, then up again."
  fi
}

# cache_checked_archive SHA256 URL FOLDER
cache_checked_archive() {
  local sha256=$1 name=${2##*/}
  ! as_user sha256sum --check --status <<<"$sha256  $3/$name" 2>/dev/null || return 0
  start_afresh "$3/$name"
  download_checked "$2" "$sha256" "$WORK/$name"
  keep_archive "$3/$name"
}

# cache_unchecked_archive URL FOLDER: where no checksum is published, gzip's own still shows that the file is whole.
cache_unchecked_archive() {
  local name=${1##*/}
  ! as_user gzip --test "$2/$name" 2>/dev/null || return 0
  start_afresh "$2/$name"
  fetch_unchecked "$1" "$WORK/$name" || fail "could not download $1"
  if ! gzip --test "$WORK/$name"; then
    rm "$WORK/$name"
    fail "$1 is not a whole archive; it was not used"
  fi
  keep_archive "$2/$name"
}

start_afresh() {
  say "downloading ${1##*/}"
  as_user mkdir -p "${1%/*}"
  as_user rm -f "$1"
}

# The cache may be on another disk, where a move is not atomic.
keep_archive() {
  as_user dd of="$1.part" bs=1M conv=fsync status=none <"$WORK/${1##*/}"
  as_user mv "$1.part" "$1"
  rm "$WORK/${1##*/}"
}
