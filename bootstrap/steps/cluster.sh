#!/usr/bin/env bash
# Tells this node of the others: their names, cluster.json, and the variables that point libraries at the right interface.
source lib/common.sh
source lib/units.sh

tool=/usr/local/sbin/gpurig-cluster
service=/etc/systemd/system/gpurig-cluster.service
[[ -d /run/systemd/system ]] || fail "a cluster's node needs systemd"
if [[ -e $service ]] && ! grep -qxF "RequiresMountsFor=$GPURIG" $service; then
  fail "this machine is a node of another stack's cluster, in $(sed -n 's/^RequiresMountsFor=//p' $service)"
fi

{ echo "#!$(command -v python3) -I" && cat cluster/node.py; } >gpurig-cluster
mkdir -p "$GPURIG/env.d"
found=$(python3 gpurig-cluster join "$GPURIG" 2>problem) || fail "$(tail -n 1 problem)"
install -D gpurig-cluster $tool
read -r interface ray <<<"$found"
# What is set already stays, and env.d/fabric.sh is read later. To NCCL, "=" means this name and no longer one.
{
  set_var GPURIG_CLUSTER "$GPURIG/cluster.json"
  for pair in "NCCL_SOCKET_IFNAME==$interface" "GLOO_SOCKET_IFNAME=$interface" "RAY_ADDRESS=$ray"; do
    echo "[ -n \"\${${pair%%=*}-}\" ] || export '$pair'"
  done
} | write_env

# cloud-init may write /etc/hosts anew at each boot, in the stage that has one of these two names.
install_unit gpurig-cluster.service <<UNIT
[Unit]
Description=Keep the names of the cluster's nodes
RequiresMountsFor=$GPURIG
After=cloud-init.service cloud-init-network.service nftables.service

[Service]
Type=oneshot
ExecStart=$tool sync $GPURIG

[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --quiet --no-reload gpurig-cluster.service
$tool sync "$GPURIG"

read -ra names <<<"$NODE_NAMES"
getent hosts "${names[@]}" >/dev/null || fail "the names in /etc/hosts do not resolve; see /etc/nsswitch.conf"
say "node $RANK of ${#names[@]}, on $interface"
