# shellcheck shell=bash
# Notes, for host/undo.sh, of the files that a step changes on an existing host. Only such steps are sent this file.

NOTES=$STATE/undo/$STEP

# keep_copy before|after|edited FILE
keep_copy() {
  mkdir -p "$NOTES/$1${2%/*}"
  rm -f "$NOTES/$1$2"
  [[ ! -e $2 && ! -L $2 ]] || cp --archive "$2" "$NOTES/$1$2"
}

will_change() {
  local file folder
  mkdir -p "$NOTES/after"
  for file; do
    grep -qsxF -e "$file" "$NOTES/files" && continue
    folder=${file%/*}
    while [[ $folder && ! -e $folder ]]; do
      echo "$folder" >>"$NOTES/folders"
      folder=${folder%/*}
    done
    keep_copy before "$file"
    echo "$file" >>"$NOTES/files"
  done
}

each_noted_file() {
  local file
  [[ -e $NOTES/files ]] || return 0
  while read -r file; do "$@" "$file"; done <"$NOTES/files"
}

# A file that differs from how the last run left it holds someone's edit, which restoring it would lose.
note_edit() {
  [[ ! -e $1 || ! -e $NOTES/after$1 ]] || diff -q --no-dereference "$1" "$NOTES/after$1" >/dev/null || keep_copy edited "$1"
}

# Older notes of the driver's step have no copies to compare with, so any of their files may hold an edit.
[[ -d $NOTES/after ]] || each_noted_file keep_copy edited
each_noted_file note_edit
at_exit 'each_noted_file keep_copy after'
