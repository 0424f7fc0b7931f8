"""A unit that looks at an unfinished upgrade at every boot, so that the machine needs nobody to take it back."""

import json
import os
import shutil
import time
from pathlib import Path

from .record import CURRENT, FOLDER
from .system import WORK, replace_file, run

UNIT = Path("/etc/systemd/system/gpurig-upgrade.service")
NETWORK_SECONDS = 180
_CODE = CURRENT / "code"
_PASSED_ON = ("PATH", "LANG", "STATE", "STEP", "GPURIG", "ON_HOST", "SOURCE", "VERSION", "MODULE", "SIGNED_MODULE")


def install() -> None:
    for folder in ("lib", "upgrade"):
        shutil.copytree(WORK / folder, _CODE / folder, dirs_exist_ok=True)
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    variables |= {"WORK": str(_CODE), "ACTION": "boot"}
    unit = f"""\
[Unit]
Description=Take back a kernel and driver upgrade that was not finished
RequiresMountsFor=/boot {json.dumps(str(FOLDER), ensure_ascii=False)}
ConditionPathExists={CURRENT}/record.json
After=network.target
Before=ssh.service

[Service]
Type=oneshot
TimeoutStartSec=8min
Environment={" ".join(json.dumps(f"{name}={value}", ensure_ascii=False) for name, value in variables.items())}
WorkingDirectory={_CODE}
ExecStart=bash upgrade/run.sh
StandardOutput=append:{FOLDER}/boot.log

[Install]
WantedBy=multi-user.target
"""
    replace_file(UNIT, unit.replace("%", "%%"))
    run("systemctl", "enable", "--quiet", "--no-reload", UNIT.name)


def remove() -> None:
    (UNIT.parent / "multi-user.target.wants" / UNIT.name).unlink(missing_ok=True)
    UNIT.unlink(missing_ok=True)


def has_route() -> bool:
    return any(line.split()[1] == "00000000" for line in Path("/proc/net/route").read_text().splitlines())


def network_comes_up() -> bool:
    deadline = time.monotonic() + NETWORK_SECONDS
    while not has_route() and time.monotonic() < deadline:
        time.sleep(0.5)
    return has_route()
