"""Tells a service's work from its mere running: a model server may spin a core and log while nobody uses it."""

from __future__ import annotations

import contextlib
import json
import subprocess
from pathlib import Path
from typing import Any

FOLDER = "var/lib/gpurig/services"


def is_service(process: Path) -> bool:
    return is_in_unit(process, b"gpurig-service-")


def is_in_unit(process: Path, start: bytes) -> bool:
    """Returns whether the process belongs to a systemd unit whose name starts so."""
    try:
        return b"/" + start in (process / "cgroup").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return False


def noted_states(root: Path) -> dict[Path, str]:
    """Returns what each service's supervisor last noted, by the service's folder."""
    found = {}
    for file in root.glob(f"{FOLDER}/*/state.json"):
        with contextlib.suppress(FileNotFoundError):
            found[file.parent] = json.loads(file.read_text())["state"]
    return found


def seconds_since_request(name: str) -> float | None:
    """Returns how long ago data last reached the service's port, which its firewall rule notes. It must be running."""
    command = ["nft", "--json", "list", "set", "inet", f"gpurig_service_{name.replace('-', '_')}", "requested"]
    return age_in(json.loads(subprocess.run(command, capture_output=True, timeout=20, check=True).stdout))


def age_in(listed: dict[str, Any]) -> float | None:
    found = listed["nftables"][-1]["set"]
    return min((found["timeout"] - one["elem"]["expires"] for one in found.get("elem", ())), default=None)
