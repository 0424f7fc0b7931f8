"""The verify Job, and what its report must say. Pure."""

import json
from collections.abc import Mapping
from typing import Any

from gpurig.base import paths
from gpurig.base.versions import at_least
from gpurig.plan import Step
from gpurig.plan.gke import GPU_POOL

LABELS = {"app.kubernetes.io/name": "gpurig-verify"}
COUNT = 1 << 20
SUM_OF_SQUARES = (COUNT - 1) * COUNT * (2 * COUNT - 1) // 6
# This file comes with the Pod's status, whereas logs need a route from the control plane to the node.
_REPORT = "/dev/termination-log"
# Where GKE mounts the node's driver.
_DRIVER_LIBRARIES = "/usr/local/nvidia/lib64"
_NOBODY = 65534


class Failed(Exception):
    """The check failed. The text is the cause, on one line and without a full stop."""


def manifest(step: Step) -> dict[str, Any]:
    probe = (paths.BOOTSTRAP / str(step.script)).read_text(encoding="utf-8")
    container = {
        "name": "verify",
        "image": step.parameters["IMAGE"],
        "command": ["python3", "-c", probe, str(COUNT), _REPORT],
        "env": [{"name": "LD_LIBRARY_PATH", "value": _DRIVER_LIBRARIES}],
        "resources": {"limits": {"nvidia.com/gpu": step.parameters["GPUS"]}},
        "terminationMessagePath": _REPORT,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "nodeSelector": {"cloud.google.com/gke-nodepool": GPU_POOL},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "securityContext": {"runAsNonRoot": True, "runAsUser": _NOBODY, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": "gpurig-verify-", "labels": LABELS},
        "spec": {
            # A wrong result is never retried, but a Pod whose spot node was preempted is.
            "backoffLimit": 0,
            "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
            # Without a deadline, a killed `up` would leave a Pod that keeps requesting a GPU node.
            "activeDeadlineSeconds": step.minutes * 60,
            "ttlSecondsAfterFinished": 24 * 3600,
            "template": {"metadata": {"labels": LABELS}, "spec": pod},
        },
    }


def check_report(report: str, expected: Mapping[str, str]) -> dict[str, Any]:
    """Checks the report against the step's parameters, and returns a `verify` output shaped like a machine's."""
    try:
        found = json.loads(report)
        sums, driver, mtu = [gpu["sum"] for gpu in found["gpus"]], found["driver"], found["mtu"]
        models = ", ".join(dict.fromkeys(gpu["name"] for gpu in found["gpus"]))
    except (ValueError, LookupError, TypeError):
        raise Failed(f"the Job ended without a report: {report[:200]!r}") from None
    if len(sums) != int(expected["GPUS"]):
        raise Failed(f"the Pod sees {len(sums)} GPUs, not {expected['GPUS']}")
    for index, total in enumerate(sums):
        if total != SUM_OF_SQUARES:
            raise Failed(f"GPU {index} computed {total}, not {SUM_OF_SQUARES}")
    if not at_least(driver, expected["DRIVER"]):
        raise Failed(f"GKE installed driver {driver}, and the plan was checked against {expected['DRIVER']}")
    if mtu != int(expected["MTU"]):
        raise Failed(f"the Pod has the MTU {mtu}, and the network {expected['MTU']}")
    details = {
        "driver": driver,
        "gpu": f"a kernel squared {COUNT} numbers to the known sum, on each of {len(sums)} ({models})",
        "mtu": f"{mtu} in the Pod, as on the network",
    }
    checks = [{"name": name, "status": "passed", "detail": detail} for name, detail in details.items()]
    return {"format": 1, "status": "verified", "checks": checks}
