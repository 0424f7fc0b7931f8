"""Downloads Pulumi's official CLI release into gpurig's home, where it outlasts a rebuilt environment."""

import hashlib
import platform
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import tomli

from gpurig.base import paths

TABLE = Path(__file__).parents[1] / "catalog/tables/pulumi.toml"
# Without this variable, the engine downloads a plugin for every installed SDK, such as AWS's for a GCP stack.
# The CLI reads it from 3.238 on, and Pulumi.yaml has no equivalent key.
ONLY_PLUGINS_IN_USE = "PULUMI_OPTION_SKIP_PLUGIN_PRE_INSTALL"
LAUNCHER = "gpurig-launcher"
_PROCESSORS = {"x86_64": "x64", "aarch64": "arm64"}


class NotFetched(Exception):
    """The download failed. The message is the reason, without a full stop."""


def _release() -> dict[str, Any]:
    return tomli.loads(TABLE.read_text(encoding="utf-8"))


def launcher() -> Path:
    """Returns the path of the script that runs the release. It exists only once the release is fully unpacked."""
    return paths.home() / "pulumi" / str(_release()["version"]) / LAUNCHER


def fetch() -> None:
    release, folder = _release(), launcher().parent
    system = f"{sys.platform}-{_PROCESSORS.get(platform.machine(), platform.machine())}"
    if system not in release["sha256"]:
        raise NotFetched(f"gpurig knows no build for {system}")
    url = release["url"].format(version=release["version"], platform=system)
    print(f"Fetching {url} into {folder}", file=sys.stderr, flush=True)
    try:
        paths.home().mkdir(parents=True, exist_ok=True, mode=0o700)
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            archive, unpacked = Path(scratch, "pulumi.tar.gz"), Path(scratch, "pulumi")
            _download(url, release["sha256"][system], archive)
            shutil.unpack_archive(archive, scratch)
            (unpacked / LAUNCHER).write_text(_launcher_text(folder / "pulumi"), encoding="utf-8")
            (unpacked / LAUNCHER).chmod(0o755)
            unpacked.rename(folder)
    except OSError as error:
        raise NotFetched(str(getattr(error, "reason", error)).rstrip(".")) from None


def _download(url: str, sha256: str, archive: Path) -> None:
    # Slow to load, and every command imports this module.
    import http.client
    import urllib.request

    with archive.open("w+b") as file:
        try:
            with urllib.request.urlopen(url, timeout=30) as reply:
                shutil.copyfileobj(reply, file)
        except http.client.HTTPException as error:
            raise OSError(str(error)) from None
        file.seek(0)
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            raise NotFetched("the download does not have the expected checksum")


def _launcher_text(program: Path) -> str:
    variable = ONLY_PLUGINS_IN_USE
    return f'#!/bin/sh\nexport {variable}="${{{variable}-true}}"\nexec {shlex.quote(str(program))} "$@"\n'
