"""The script that a cloud runs as root at each boot. It arms a power-off that needs neither SSH nor any step."""

from gpurig.base import paths
from gpurig.plan import RECORDS

# The watch ends once this exists.
FINISHED = f"{RECORDS}/finished"


def boot_script() -> str:
    """Returns the script. It writes only under /run, so none of it ends up in a baked image."""
    watch = (paths.BOOTSTRAP / "idle/unfinished.sh").read_text(encoding="utf-8")
    # cloud-init runs this before the units that a service must wait for, so waiting here would hang the boot.
    return f"""#!/bin/sh
cat >/run/gpurig-unfinished.sh <<'END_OF_WATCH'
{watch}END_OF_WATCH
mkdir -p /run/systemd/system
cat >/run/systemd/system/gpurig-unfinished.service <<'END_OF_UNIT'
[Unit]
Description=Stop the machine if its set-up is abandoned

[Service]
ExecStart=/bin/sh /run/gpurig-unfinished.sh
Restart=on-failure
RestartSec=60
END_OF_UNIT
systemctl start --no-block gpurig-unfinished.service
"""
