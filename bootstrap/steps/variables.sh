#!/usr/bin/env bash
# gpurig:env and gpurig:secrets, in a file each that only the login user can read. $SECRET_NAMES are masked in output.
source lib/common.sh

folder=$SECRETS/variables
make_secrets_folder
mkdir -p "$folder" "$GPURIG/bin" "$GPURIG/env.d"
chmod 700 "$folder"
((EUID != 0)) || chown "$LOGIN_USER" "$folder"

names=' '
while IFS= read -r -d '' pair; do
  name=${pair%%=*}
  names+="$name "
  # Renamed into place, since a job may be starting.
  (umask 077 && printf %s "${pair#*=}" >"$SECRETS/variable.new")
  ((EUID != 0)) || chown "$LOGIN_USER" "$SECRETS/variable.new"
  [[ " $SECRET_NAMES " != *" $name "* ]] || ln -sf "$folder/$name" "$SECRETS/masked/variable-$name"
  mv "$SECRETS/variable.new" "$folder/$name"
  [[ " $SECRET_NAMES " == *" $name "* ]] || rm -f "$SECRETS/masked/variable-$name"
done <variables
for file in "$folder"/*; do
  [[ $names == *" ${file##*/} "* ]] || rm -f "$SECRETS/masked/variable-${file##*/}" "$file"
done

install tools/with-variables.sh "$GPURIG/bin/with-variables"
printf 'rm -rf %q/variable-* %q %q\n' "$SECRETS/masked" "$folder" "$GPURIG/bin/with-variables" >"$GPURIG/env.d/$STEP.leave"
write_env </dev/null

for name in $names; do
  as_user test -r "$folder/$name" || fail "$LOGIN_USER cannot read $folder/$name"
done
say "set for jobs, services and your steps:${names% }"
