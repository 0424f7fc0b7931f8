"""Builds the requirement that installs exactly this gpurig. It is never a bare name, which anyone could register."""

import base64
import hashlib
import io
import json
import zipfile
from importlib.metadata import Distribution
from pathlib import Path
from typing import NamedTuple

import tomli

from gpurig.base import paths

_METADATA = ("METADATA", "WHEEL", "entry_points.txt", "top_level.txt")


class Pin(NamedTuple):
    requirement: str
    # The files that the requirement needs in the project, by relative path.
    files: dict[str, bytes]

    def requirement_from(self, folder: str) -> str:
        """Returns the requirement, given the folder that holds `files`. pip takes a path from the working folder."""
        return f"./{folder}{self.requirement.removeprefix('./')}" if self.files else self.requirement


def pin_of(installed: Distribution) -> Pin:
    """Returns the pin, based on the direct URL that the installer recorded (PEP 610)."""
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    url, options = origin.get("url", ""), [f"subdirectory={origin['subdirectory']}"] if "subdirectory" in origin else []
    checksum = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
    if (vcs := origin.get("vcs_info")) and not url.startswith("file:"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif checksum and url.startswith("https://"):
        options.insert(0, f"sha256={checksum}")
    else:
        # The source exists only on this computer, if at all, and may have changed since, so vendor a wheel.
        path = f"vendor/gpurig-{installed.version}-py3-none-any.whl"
        return Pin(f"./{path}", {path: wheel_of(installed, origin.get("dir_info", {}).get("editable", False))})
    return Pin(f"gpurig @ {url}" + (f"#{'&'.join(options)}" if options else ""), {})


def packaged_files() -> dict[str, Path]:
    """Returns the files that a wheel of this checkout holds, by their paths in the wheel."""
    settings = tomli.loads((paths.ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
    found = {}
    for top, name in settings["package-dir"].items():
        data = settings["package-data"].get(top, [])
        for path in (one for pattern in ("**/*.py", *data) for one in (paths.ROOT / name).glob(pattern)):
            # An example that has been run holds a .venv.
            if path.is_file() and path.suffix != ".pyc" and ".venv" not in path.relative_to(paths.ROOT).parts:
                found[f"{top.replace('.', '/')}/{path.relative_to(paths.ROOT / name).as_posix()}"] = path
    return found


def wheel_of(installed: Distribution, is_checkout: bool) -> bytes:
    """Returns a wheel of the installed files. The same files always give the same bytes."""
    info = f"gpurig-{installed.version}.dist-info"
    files = {
        str(file): file.read_binary()
        for file in sorted(installed.files or [])
        if (file.parts[0] == "gpurig" and file.suffix != ".pyc") or (file.parts[0] == info and file.name in _METADATA)
    }
    if is_checkout:
        # Pack only the sandbox stack, which `init` needs. The others may be private, or name their owner's project.
        files |= {
            name: path.read_bytes()
            for name, path in sorted(packaged_files().items())
            if not name.startswith("gpurig/stacks/Pulumi.") or path.name == "Pulumi.sandbox.yaml"
        }
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
