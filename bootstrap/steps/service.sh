#!/usr/bin/env bash
# Installs the service $SERVICE, and stops its old command. `verify` starts it, once the probes are done with the GPUs.
source lib/common.sh
source lib/apt.sh
source lib/units.sh

if ! command -v nft >/dev/null; then
  [[ -z $ON_HOST ]] || fail "nft is needed, to keep other machines from the service's port. Install the package nftables."
  apt_update
  apt_install nftables
fi

# A host may hold the stacks of several people.
suffix=${ON_HOST:+-$(printf %s "$GPURIG" | sha256sum | cut -c 1-8)}
unit=gpurig-service-$SERVICE$suffix.service guard=gpurig-port-$SERVICE$suffix.service
table=gpurig_service_${SERVICE//-/_}${suffix/-/_}
units=/etc/systemd/system folder=$STATE/services/$SERVICE tool=$GPURIG/services
needrestart=/etc/needrestart/conf.d/${unit%.service}.conf

# First, so that whatever follows can be taken back. It must also work in a baked image, which has none of the rest.
cat >"$GPURIG/env.d/$STEP.leave" <<LEAVE
become=(sudo -n)
((EUID != 0)) || become=(env)
for unit in $unit $guard; do
  [[ ! -e $units/\$unit ]] || "\${become[@]}" systemctl stop "\$unit" || exit
  "\${become[@]}" systemctl reset-failed "\$unit" 2>/dev/null
done
"\${become[@]}" rm -rf $units/{$unit,$guard,multi-user.target.wants/$unit} $needrestart $folder $SECRETS/masked/$STEP.*
LEAVE
write_env </dev/null
for name in "$unit" "$guard"; do [[ ! -e $units/$name ]] || systemctl stop "$name"; done

install -D --mode 644 --target-directory "$tool/gpurig_machine/services" services/*.py
install -D --mode 644 --target-directory "$tool/gpurig_machine/jobs" jobs/{records,variables}.py
cat >control <<COMMAND
#!$(command -v python3) -IB
import pathlib, sys
sys.path.append("$tool")
from gpurig_machine.services.control import main
main(pathlib.Path("$GPURIG"), pathlib.Path("$STATE/services"))
COMMAND
install control "$tool/"

install -d --mode 700 --owner "$LOGIN_USER" "$STATE/services" "$folder"
rm -f "$SECRETS/masked/$STEP".* "$folder"/{secret.*,state.json,environment}
echo "$unit" >unit
[[ -z ${PREFIX-} ]] || echo "$PREFIX" >environment
for file in settings.json variables unit environment secret.*; do
  [[ ! -e $file ]] || install --mode 600 --owner "$LOGIN_USER" "$file" "$folder/"
  if [[ -e $file && $file == secret.* ]]; then
    make_secrets_folder
    ln -s "$folder/$file" "$SECRETS/masked/$STEP.${file#secret.}"
  fi
done

# Ahead of address translation, so that a port that Docker publishes is closed too. The set tells idle stop when data
# last reached the port; services/health.py gives its packets the time to live 33.
cat >"$folder/rules" <<RULES
table inet $table
delete table inet $table
table inet $table {
  set requested { type inet_service; flags dynamic, timeout; timeout 7d; size 2; }
  chain prerouting {
    type filter hook prerouting priority -150;
    iifname != "lo" tcp dport $PORT tcp flags & (syn | ack) == syn fib daddr type local drop
    ip ttl 33 accept
    ip6 hoplimit 33 accept
    iifname "lo" tcp dport $PORT tcp flags & psh == psh update @requested { tcp dport }
  }
}
RULES
nft --check --file - <"$folder/rules" || fail "nft cannot keep other machines from port $PORT here"

# systemd reads a new unit when it is asked to start it, so only one that has changed needs a reload.
place_unit() {
  cat >"$1.new"
  if [[ -e $units/$1 ]] && ! cmp --silent "$1.new" "$units/$1"; then
    install_unit "$1" <"$1.new"
  elif [[ ! -e $units/$1 ]]; then
    install --mode 644 "$1.new" "$units/$1"
  fi
}

place_unit "$guard" <<UNIT
[Unit]
Description=Keep other machines from the port of the service $SERVICE
After=nftables.service
RequiresMountsFor=$folder
StopWhenUnneeded=yes
StartLimitIntervalSec=0

[Service]
ExecStartPre=/bin/sh -c 'nft --file - <$folder/rules'
# A reload of the machine's own firewall takes the table along.
ExecStart=/bin/sh -c 'while sleep 5; do nft list table inet $table >/dev/null 2>&1 || nft --file - <$folder/rules; done'
ExecStopPost=-/bin/sh -c 'nft delete table inet $table'
UNIT

mounts=$GPURIG
[[ $ON_HOST ]] || mounts+=" /data"
place_unit "$unit" <<UNIT
[Unit]
Description=gpurig service $SERVICE
Requires=$guard
Wants=network-online.target
After=$guard network-online.target remote-fs.target nss-user-lookup.target gpurig-scratch.service gpurig-buckets.target
After=docker.service gpurig-persistence.service nvidia-persistenced.service nvidia-fabricmanager.service
RequiresMountsFor=$mounts
StartLimitIntervalSec=0

[Service]
User=$LOGIN_USER
Environment=LANG=C.UTF-8
ExecStart=$tool/control supervise $SERVICE
Restart=on-failure
RestartSec=20
KillMode=mixed
TimeoutStopSec=40
OOMPolicy=continue
TasksMax=infinity
LimitNOFILE=524288
LimitMEMLOCK=infinity
UNIT
mkdir -p "$units/multi-user.target.wants"
ln -sf "$units/$unit" "$units/multi-user.target.wants/"
# Ubuntu would restart it after an unattended upgrade.
[[ ! -d ${needrestart%/*} ]] || echo "\$nrconf{override_rc}{qr(^gpurig-(service|port)-)} = 0;" >"$needrestart"
say "the service $SERVICE is installed"
