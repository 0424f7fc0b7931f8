"""What gpurig-ray.service runs, in Ray's Python environment: Ray on this node, until any part of it ends."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from silence_ray import installed_ray, silence

SESSIONS = Path("/var/lib/gpurig-ray")
SESSIONS_KEPT = 3
_ON_EVERY_NODE = (
    *("node-manager", "object-manager", "runtime-env-agent", "dashboard-agent-grpc", "dashboard-agent-listen"),
    *("metrics-export", "min-worker", "max-worker"),
)


def start_options(node: dict[str, Any]) -> list[str]:
    ports, addresses = node["ports"], [one["address"] for one in node["nodes"]]
    options = ["--block", "--disable-usage-stats", f"--node-ip-address={addresses[node['rank']]}"]
    # Told the numbers, Ray need not find the driver loaded, and does not ask Google's metadata service about TPUs.
    options += [f"--num-gpus={node['gpus']}", '--resources={"TPU": 0}']
    options += [f"--{name}-port={ports[name]}" for name in _ON_EVERY_NODE]
    if node["rank"]:
        return [*options, f"--address={addresses[0]}:{ports['ray']}"]
    options += ["--head", f"--port={ports['ray']}", f"--ray-client-server-port={ports['ray-client-server']}"]
    return [*options, f"--temp-dir={SESSIONS}", "--include-dashboard=true", "--dashboard-host=127.0.0.1"]


def store_options() -> list[str]:
    """Ray wants 30% of the memory, and takes the disk where /dev/shm is smaller, as in a container."""
    room, memory = shutil.disk_usage("/dev/shm").free, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return [f"--object-store-memory={int(room * 0.8)}"] if 2**28 < room < 0.35 * memory else []


def has_raylet(parent: int) -> bool:
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            _, found, rest = file.read_bytes().partition(b" (raylet) ")
            if found and int(rest.split()[1]) == parent:
                return True
    return False


def main() -> None:
    node = json.loads(Path(os.environ["GPURIG_CLUSTER"]).read_text())
    # The user may have installed Ray anew since the step.
    silence(installed_ray())
    for old in sorted(SESSIONS.glob("session_2*"))[:-SESSIONS_KEPT]:
        shutil.rmtree(old, ignore_errors=True)
    os.environ["DASHBOARD_METRIC_PORT"] = str(node["ports"]["dashboard-metrics"])
    os.environ["AUTOSCALER_METRIC_PORT"] = str(node["ports"]["autoscaler-metrics"])
    ray, had_raylet = subprocess.Popen(["ray", "start", *start_options(node), *store_options()]), False
    while ray.poll() is None:
        # `--block` ends on a crash, but waits for ever after a raylet has ended in good order, as by `ray stop`.
        if has_raylet(ray.pid):
            had_raylet = True
        elif had_raylet:
            sys.exit("the raylet has ended")
        time.sleep(5)
    sys.exit(ray.returncode)


if __name__ == "__main__":
    main()
