# shellcheck shell=bash
# Keeps downloads on the data disk if it has room, so that the next VM finds them. Every step of a VM has this.

KEPT=/data/.gpurig/downloads
KEPT_NEEDS_GIB=20

# Root installs from there, so the folder must be root's alone.
keeps_downloads() {
  [[ ! $ON_HOST ]] && mountpoint -q /data || return
  (($(stat --file-system --format '%a * %S' /data) >> 30 >= KEPT_NEEDS_GIB)) || return
  mkdir -p "${KEPT%/*}" && { mkdir -m 700 $KEPT 2>/dev/null || true; }
  [[ -d $KEPT && ! -L $KEPT && $(stat --format '%u %a' $KEPT) == '0 700' ]]
}

# with_kept_cache TOOL VARIABLE COMMAND...
with_kept_cache() {
  local cache=$KEPT/$1 mark status=0
  # The tools trust their caches, so one that was not flushed before a power cut is emptied.
  mark=$cache.unflushed.$(</proc/sys/kernel/random/boot_id)
  {
    flock 9
    if compgen -G "$cache.unflushed.*" | grep -vF "$mark" >/dev/null; then rm -rf "$cache" "$cache".unflushed.*; fi
    mark=$(mktemp "$mark.XXXXXX")
  } 9>"$cache.lock"
  local -x "$2=$cache"
  "${@:3}" || status=$?
  { sync --file-system /data && rm -f "$mark"; } &>/dev/null </dev/null &
  return $status
}

# take_kept NAME SHA256 FILE: fails unless the kept file has that sum.
take_kept() {
  [[ -f $KEPT/$1 ]] && sha256sum --check --status <<<"$2  $KEPT/$1" && cp "$KEPT/$1" "$3"
}

# keep_download NAME FILE: only spares a later download, so it may fail.
keep_download() {
  install -D --mode 644 "$2" "$KEPT/$1" || rm -f "$KEPT/$1"
}
