# shellcheck shell=bash
# apt without questions, waiting out first boot and unattended upgrades.

# DPkg::Lock::Timeout does not cover the locks of the lists and the archives, so wait for all of them here.
wait_for_apt() {
  local locks='/var/lib/dpkg/lock|/var/lib/apt/lists/lock|/var/cache/apt/archives/lock' told=''
  while grep -Eq "$locks" <<<"$(lslocks --noheadings --notruncate --output PATH)"; do
    [[ $told ]] || say "waiting for another apt or dpkg to finish"
    told=yes
    sleep 0.5
  done
}

apt_get() {
  wait_for_apt
  # Finish what an interrupted run left. A package that cannot be configured is for apt to report or remove.
  [[ -z $(ls -A /var/lib/dpkg/updates) ]] || dpkg --force-confdef --force-confold --configure -a || true
  apt-get --yes -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 -o Acquire::Retries=3 \
    -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@"
}

apt_mark() {
  wait_for_apt
  if [[ ${ON_HOST-} && $1 == hold ]]; then
    printf '%s\n' "${@:2}" | grep -vxFf <(apt-mark showhold) >>"$STATE/undo/holds" || true
  fi
  apt-mark "$@"
}

apt_update() {
  [[ ${ON_HOST-} ]] || rm -f /run/gpurig-apt-updated
  retry 3 apt_get update -o Acquire::Languages=none
  [[ ${ON_HOST-} ]] || touch /run/gpurig-apt-updated
}

# Spares the update that an earlier step of this `up` has just made.
apt_update_if_stale() {
  [[ $(find /run/gpurig-apt-updated -mmin -5 2>/dev/null) ]] || apt_update
}

is_installed() {
  [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

installed_packages() {
  dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' | awk '$1 != "not-installed" { print $2 }'
}

# Prints what else apt would remove with these packages.
would_also_remove() {
  apt-get --simulate --allow-change-held-packages purge "$@" | awk '$1 == "Purg" || $1 == "Remv" { print $2 }' |
    { grep -vxFf <(printf '%s\n' "$@") || true; }
}

# On an existing host nothing may make way for a package of ours, and what is new or upgraded is noted for host/undo.sh.
note_installation() {
  local simulation
  simulation=$(apt-get --simulate --no-remove --no-install-recommends install "$@") ||
    fail "apt cannot install $* without removing other packages"
  awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }' <<<"$simulation" >>"$STATE/undo/packages"
  awk '$1 == "Inst" && $3 ~ /^\[/ { print $2 }' <<<"$simulation" >>"$STATE/undo/upgraded"
}

# After a dpkg that was cut short, apt installs nothing until what was unpacked has its dependencies.
mend_packages() {
  # On an existing host, others' broken packages are theirs.
  [[ -z $ON_HOST || -s $STATE/undo/packages ]] || return 0
  wait_for_apt
  [[ $(dpkg --audit) ]] || return 0
  say "finishing an installation that was interrupted"
  apt_get install --fix-broken --no-remove --no-install-recommends || true
}

# Leaves installed packages at their versions.
apt_install() {
  local package missing=()
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  mend_packages
  [[ -z $ON_HOST ]] || note_installation "${missing[@]}"
  download_packages "${missing[@]}" || fail "apt could not find or download ${missing[*]}"
  apt_get install --no-install-recommends "${missing[@]}" || fail "apt could not install ${missing[*]}"
}

# apt trusts a file of the right size in its own folder, so a kept one goes there only with the signed index's sum.
download_packages() {
  local archives=/var/cache/apt/archives name sum unkept=()
  if keeps_downloads; then
    while read -r _ name _ sum; do
      take_kept "apt/$name" "${sum#SHA256:}" "$archives/$name" || unkept+=("$name")
    done < <(apt_get install --no-install-recommends --print-uris -qq -o Acquire::ForceHash=SHA256 "$@")
  fi
  tries 3 apt_get install --no-install-recommends --download-only "$@" || return
  ((${#unkept[@]} == 0)) || (cd $archives && install -D --mode 644 --target-directory "$KEPT/apt" "${unkept[@]}") || true
}

# Adds components to the sources that serve Debian's own archive, wherever the image keeps them, and gets their lists.
enable_components() {
  local file component before is_stale=''
  (($#)) || return 0
  # They are recognised by their lists, which may have been cleaned away.
  [[ $(apt-get indextargets 'Origin: Debian') ]] || apt_update
  # shellcheck disable=SC2016 # apt fills these in
  while read -r file; do
    will_change "$file"
    before=$(<"$file")
    for component; do
      sed -i -E "/^(deb|Components:)[^#]*\smain(\s|$)/ { /^[^#]*\s$component(\s|$)/! s/\s*(#.*)?$/ $component/ }" "$file"
    done
    [[ $before == "$(<"$file")" ]] || is_stale=yes
  done < <(apt-get indextargets --format '$(SOURCESENTRY)' 'Origin: Debian' | sed 's/:[0-9]*$//' | sort -u)
  [[ ! $is_stale ]] || apt_update
}

# Ubuntu restarts services after an unattended upgrade, and on an A100 Fabric Manager's exit ends all CUDA work.
spare_our_services() {
  local file=/etc/needrestart/conf.d/gpurig.conf
  will_change "$file"
  # shellcheck disable=SC2016 # it is Perl
  install -D --mode 644 /dev/stdin "$file" <<<'$nrconf{override_rc}{qr(^(nvidia|gpurig)-)} = 0;'
}
