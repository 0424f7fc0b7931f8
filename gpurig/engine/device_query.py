"""Checks the GPUs quickly after a start, since a cloud may start a VM on other hardware than `verify` saw."""

import re
import time

from gpurig.base import paths
from gpurig.remote.ssh import UNREACHABLE, Connection, last_error_line
from gpurig.state import Node, State
from gpurig.state.nodes import in_parallel

# Allows for the boot, and for the fabric manager, without which CUDA does not start on a machine with NVSwitch.
TIMEOUT_SECONDS, PAUSE_SECONDS = 240.0, 5.0
_NOT_READY = "CUDA_ERROR_SYSTEM_NOT_READY"
_ANSWER_SECONDS = 120


def query_devices(state: State) -> list[dict[str, str]]:
    """Returns a check for each node that was verified with GPUs. Its status is passed, failed or not verified."""
    nodes = [node for node in state.nodes if node.state.access and _planned_gpus(node)]
    return [
        {"name": "device-query" + f" of node {node.rank}" * (len(state.nodes) > 1), "status": status, "detail": detail}
        for node, (status, detail) in zip(nodes, in_parallel(_query, nodes), strict=True)
    ]


def _planned_gpus(node: Node) -> int:
    verify = (job for job in node.state.jobs.values() if job["step"] == "verify")
    return next((int(job["parameters"].get("GPUS") or 0) for job in verify), 0)


def _query(node: Node) -> tuple[str, str]:
    assert node.state.access
    script = (paths.BOOTSTRAP / "probes" / "device_query.py").read_text(encoding="utf-8")
    deadline, planned = time.monotonic() + TIMEOUT_SECONDS, _planned_gpus(node)
    while True:
        try:
            done = Connection(node.state.access).run("python3 -I -", script, _ANSWER_SECONDS)
        except ConnectionError as error:
            return "failed", f"the driver gave {error}"
        is_transient = done.returncode == UNREACHABLE or _NOT_READY in done.stderr
        if not is_transient or "Host key verification failed" in done.stderr or time.monotonic() > deadline:
            break
        time.sleep(PAUSE_SECONDS)
    if done.returncode == UNREACHABLE:
        return "not verified", f"ssh could not connect: {last_error_line(done)}"
    if done.returncode != 0:
        return "failed", last_error_line(done)
    models = re.findall(r"gpurig\|device\|(.*)", done.stdout)
    if len(models) != planned:
        return "failed", f"CUDA sees {len(models)} GPUs, not {planned}"
    return "passed", f"{planned} x {', '.join(dict.fromkeys(models))}"
