# shellcheck shell=bash
# apt without questions, waiting out first boot and unattended upgrades.

# DPkg::Lock::Timeout does not cover the locks of the lists and the archives, so wait for all of them here.
wait_for_apt() {
  local locks='/var/lib/dpkg/lock|/var/lib/apt/lists/lock|/var/cache/apt/archives/lock' told=''
  while grep -Eq "$locks" <<<"$(lslocks --noheadings --notruncate --output PATH)"; do
    [[ $told ]] || say "waiting for another apt or dpkg to finish"
    told=yes
    sleep 2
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
  retry 3 apt_get update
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
  tries 3 apt_get install --no-install-recommends --download-only "${missing[@]}" ||
    fail "apt could not find or download ${missing[*]}"
  apt_get install --no-install-recommends "${missing[@]}" || fail "apt could not install ${missing[*]}"
}

# Adds components to the sources that serve Debian's own archive, wherever the image keeps them.
enable_components() {
  local file component
  # They are recognised by their lists, which may have been cleaned away.
  [[ $(apt-get indextargets 'Origin: Debian') ]] || apt_update
  # shellcheck disable=SC2016 # apt fills these in
  apt-get indextargets --format '$(SOURCESENTRY)' 'Origin: Debian' | sed 's/:[0-9]*$//' | sort -u |
    while read -r file; do
      will_change "$file"
      for component; do
        sed -i -E "/^(deb|Components:)[^#]*\smain(\s|$)/ { /^[^#]*\s$component(\s|$)/! s/\s*(#.*)?$/ $component/ }" "$file"
      done
    done
}

# Ubuntu restarts services after an unattended upgrade, and on an A100 Fabric Manager's exit ends all CUDA work.
spare_our_services() {
  local file=/etc/needrestart/conf.d/gpurig.conf
  will_change "$file"
  # shellcheck disable=SC2016 # it is Perl
  install -D --mode 644 /dev/stdin "$file" <<<'$nrconf{override_rc}{qr(^(nvidia|gpurig)-)} = 0;'
}
