"""Since Ubuntu 25.04, AppArmor lets FUSE mount only in a few folders, such as /mnt."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from .mount import FUSE

PROFILE = Path("/etc/apparmor.d/fusermount3")
_MARK = "  # gpurig"


def allow(folders: list[str]) -> None:
    """Makes these folders gpurig's additions to the profile, if the machine has it. Others' rules stay."""
    if not PROFILE.exists():
        return
    local = PROFILE.parent / "local" / PROFILE.name
    before = local.read_text().splitlines() if local.exists() else []
    lines = [line for line in before if not line.endswith(_MARK)]
    lines += [f'{rule} "{folder}/",{_MARK}' for folder in folders for rule in (f"mount fstype={FUSE} ->", "umount")]
    if lines != before:
        local.parent.mkdir(exist_ok=True)
        local.write_text("".join(f"{line}\n" for line in lines))
    if shutil.which("apparmor_parser"):
        # This fails where AppArmor is off, and then nothing is in the way.
        subprocess.run(["apparmor_parser", "--replace", "--skip-cache", PROFILE], check=False)
