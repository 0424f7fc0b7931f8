#!/usr/bin/env bash
# On the head: proves that the nodes work together. Ray carries the probes to the other nodes.
source lib/common.sh

say "checking every node"
if ! as_user run-in "$INTO" python -B probes/cluster_probe.py "$TORCH_IN" "$TORCH_SEES_GPUS" "$MODULE" "$MTU" | tee checks; then
  fail "$(sed -n 's/^fault|//p' checks | grep . || echo "the cluster's probe failed")"
fi
python3 tools/report.py <checks >result.json
