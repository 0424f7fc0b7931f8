"""The clouds' own tools, fetched on first use into a cache outside the checkout."""

import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from support.needs import lacking
from uv import find_uv_bin

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpurig-tests"
OPENTOFU = "1.11.5"
# The newest on conda-forge. Pulumi's providers wrap later releases, so an input that only those know fails here.
PROVIDERS = {"aws": "6.46.0", "google": "7.33.0"}
LOCK = Path(__file__).with_name("requirements.lock")

# In a process of its own, which leaves without waiting for rattler's threads.
_FETCH = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def fetch():
    records = await solve(["conda-forge"], sys.argv[2:], virtual_packages=VirtualPackage.detect())
    await install(records, sys.argv[1], show_progress=False)

asyncio.run(fetch())
os._exit(0)
"""


def cached(name, recipe, make):
    """The folder that `make` filled for this recipe. One process fills it while the others wait."""
    if sys.platform != "linux":
        lacking("the contract tests need Linux")
    import fcntl  # collecting these tests must work on Windows

    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "complete").touch()
    return folder


def _fetch(what, *command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        lacking(f"could not fetch {what}: {done.stderr.strip()[-600:]}")


@cache
def conda_prefix():
    """Holds bin/tofu, and the providers under plugins/ in the layout of a filesystem mirror."""
    wanted = [f"opentofu=={OPENTOFU}", *(f"terraform-provider-{name}=={v}" for name, v in PROVIDERS.items())]
    return cached("tofu", wanted, lambda to: _fetch("OpenTofu", sys.executable, "-c", _FETCH, to, *wanted))


@cache
def rclone():
    folder = cached("rclone", "rclone", lambda to: _fetch("rclone", sys.executable, "-c", _FETCH, to, "rclone"))
    return folder / "bin" / "rclone"


@cache
def virtualenv():
    def make(folder):
        uv = find_uv_bin()
        _fetch("moto", uv, "venv", "--allow-existing", "--python", sys.executable, folder)
        _fetch("moto", uv, "pip", "install", "--python", folder, "--compile-bytecode", "--require-hashes", "-r", LOCK)

    return cached("python", (LOCK.read_text(), sys.version, sys.base_prefix), make)


def package_file(pattern):
    """A data file of a package in that environment."""
    return max(virtualenv().glob(f"lib/*/site-packages/{pattern}"))
