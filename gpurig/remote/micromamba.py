"""Sends conda-forge's micromamba to a host, whose own Python may be too old, or lack pip, and whose user lacks sudo."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from gpurig.base.problems import refuse
from gpurig.remote.ssh import Connection, capture

# Runs in a separate process, because rattler's threads can crash the interpreter while it shuts down.
_FETCH = """
import asyncio, os, sys
from rattler import Client, GenericVirtualPackage, PackageName, Platform, Version, BuildString, install, solve
from rattler.package_streaming import download_and_extract

# The oldest system that each must run on.
OLDEST = {
    "linux-64": (("__linux", "3.10"), ("__glibc", "2.17")),
    "osx-64": (("__osx", "10.13"),),
    "osx-arm64": (("__osx", "14"),),
}

async def fetch(channel, prefix, platform):
    system = [
        GenericVirtualPackage(PackageName(name), Version(version), BuildString("0"))
        for name, version in (("__unix", "0"), *OLDEST[platform])
    ]
    records = await solve([channel], ["micromamba=2"], platforms=[platform, "noarch"], virtual_packages=system)
    wanted = [record for record in records if record.name.normalized == "micromamba"]
    if platform == "linux-64":
        await install(wanted, prefix, platform=Platform(platform), show_progress=False)
        return
    # Installing would write the prefix into the program, which only a Mac could then sign again.
    # rattler takes an expected checksum here, but does not enforce it.
    sha256, _ = await download_and_extract(Client(), wanted[0].url, prefix)
    if sha256 != wanted[0].sha256:
        raise ValueError("the package does not have the channel's checksum")

try:
    asyncio.run(fetch(sys.stdin.read(), *sys.argv[1:]))
except Exception as error:
    sys.exit(str(error))
os._exit(0)
"""


def send_micromamba(
    connection: Connection, folder: str, mirror: str, platform: str
) -> subprocess.CompletedProcess[str]:
    def on_host(script: str, stdin: bytes = b"") -> subprocess.CompletedProcess[str]:
        return connection.run(shlex.join(["sh", "-c", script, f"{folder}/micromamba"]), stdin)

    if (present := on_host('test -x "$0"')).returncode != 1:
        return present
    with tempfile.TemporaryDirectory(prefix="gpurig-") as prefix:
        fetched = capture([sys.executable, "-c", _FETCH, prefix, platform], mirror or "conda-forge", None)
        if fetched.returncode != 0:
            message = f"Could not fetch micromamba: {fetched.stderr.strip()}"
            raise refuse("download-failed", "mirrors.conda", message, "Try again.")
        program = Path(prefix, "bin", "micromamba").read_bytes()
    # The size tells a whole file from one that a dropped connection cut short.
    whole = f'[ "$(wc -c <"$0.new")" -eq {len(program)} ]'
    return on_host(f'cat >"$0.new" && {whole} && chmod +x "$0.new" && mv "$0.new" "$0"', program)
