"""Keeps a Pulumi backend in a folder of gpurig's own. Does not import Pulumi, which is too slow for the doctor."""

import json
import re
import secrets
import shutil
from pathlib import Path
from typing import Any

from gpurig.base.files import replace_file
from gpurig.base.problems import Problem, Refused, refuse

STATE_FORMAT = 1
START_OVER = "For a sandbox or a rehearsal, `gpurig down` removes the guest and keeps its data disk."


class DamagedState(Refused):
    pass


def private_backend_environment(folder: Path, passphrase: str) -> dict[str, str]:
    if re.search("[%?#]", str(folder)):
        fix = "Set it to a folder without %, ? or #."
        raise refuse("invalid-value", "GPURIG_HOME", f"Pulumi cannot keep state in {folder}.", fix)
    (folder / "state").mkdir(exist_ok=True)
    return {"PULUMI_BACKEND_URL": f"file://{(folder / 'state').as_posix()}", "PULUMI_CONFIG_PASSPHRASE": passphrase}


def offline_environment(folder: Path) -> dict[str, str]:
    return {
        "PULUMI_HOME": str(folder / "pulumi-home"),
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }


def local_secrets(folder: Path, salt: str | None = None) -> dict[str, Any]:
    path = folder / "secrets.json"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    kept = _read(path) if path.exists() else {"format": STATE_FORMAT, "passphrase": secrets.token_hex(), "salt": None}
    if salt or not path.exists():
        kept["salt"] = salt
        replace_file(path, json.dumps(kept).encode())
    return dict(kept)


def _read(path: Path) -> dict[str, Any]:
    try:
        kept = json.loads(path.read_bytes())
        return {"format": kept["format"], "passphrase": kept["passphrase"], "salt": kept["salt"]}
    except (ValueError, LookupError, TypeError):
        message = "This file is damaged, so the stack's state cannot be opened."
        raise DamagedState([Problem("error", "stored-data", str(path), message, START_OVER)]) from None


def discard_state(folder: Path) -> None:
    """Deletes the state. The backend's identity and history stay, since they show who owns a kept disk."""
    (folder / "secrets.json").unlink(missing_ok=True)
    for part in ("stacks", "locks"):
        shutil.rmtree(folder / "state" / ".pulumi" / part, ignore_errors=True)
