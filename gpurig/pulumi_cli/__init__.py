"""Installs a Pulumi CLI into this Python environment: python -m gpurig.pulumi_cli [--current]"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.pulumi_cli import release

# Older versions fail to import a resource that differs at all from the program, and a kept data disk is imported.
_MIN_VERSION_FOR_CLOUDS = (3, 174)
_REMEDY = "Install the Pulumi CLI yourself (https://www.pulumi.com/docs/install/), then run this again."
# Installs the CLI and its Python language host, without the Python that conda would add. It runs in its own process,
# which can exit without waiting for the installer's threads.
_FETCH = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def fetch():
    wanted = ["pulumi-core", "pulumi-sdk-python"]
    records = await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect())
    await install([r for r in records if r.name.normalized in wanted], sys.argv[1], show_progress=False)

try:
    asyncio.run(fetch())
except Exception as error:
    sys.exit(str(error))
os._exit(0)
"""


def install(current: bool = False) -> list[Problem]:
    """Ensures that a CLI is on PATH or in this environment's bin/. Only `current` downloads beyond conda-forge."""
    prefix, users_cli, problems = Path(sys.prefix), _users_cli(), []
    if os.name == "nt" or sys.prefix == sys.base_prefix or not os.access(prefix, os.W_OK):
        if not (users_cli or _environment_cli().exists()):
            raise refuse("missing-tool", "pulumi", "The Pulumi CLI is not installed.", _REMEDY)
        return age_warnings(users_cli or str(_environment_cli())) if current else []
    if users_cli and _version(users_cli) >= _MIN_VERSION_FOR_CLOUDS:
        # Remove our links, which would hide the user's CLI as soon as the environment is activated.
        _link({})
        return []
    if current and not release.launcher().exists():
        try:
            release.fetch()
        except release.NotFetched as reason:
            message = f"A current CLI could not be fetched, so an older one is used: {reason}."
            problems.append(Problem("warning", "download-failed", "pulumi", message, _REMEDY))
    if release.launcher().exists():
        _link({"pulumi": release.launcher()})
    elif not (users_cli or _environment_cli().exists()):
        _link(_from_conda_forge(prefix / "pulumi"))
    return problems or (age_warnings(str(_environment_cli())) if current else [])


def age_warnings(program: str) -> list[Problem]:
    """Returns a warning if this CLI is too old for a cloud stack."""
    if not () < (version := _version(program)) < _MIN_VERSION_FOR_CLOUDS:
        return []
    message = f"{program} is v{'.'.join(map(str, version))}, which can fail to reattach a kept data disk."
    fix = "Run `python -m gpurig.pulumi_cli --current` in the activated environment, or install a current CLI yourself."
    return [Problem("warning", "incompatible", "pulumi", message, fix)]


def in_use() -> str:
    """Returns the path of the CLI that gpurig runs, and installs one if there is none."""
    if not (shutil.which("pulumi") or _environment_cli().exists()):
        install()
    return shutil.which("pulumi") or str(_environment_cli())


def _version(program: str) -> tuple[int, ...]:
    """Returns the CLI's version, or an empty tuple if it reports none."""
    quiet = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        output = subprocess.run([program, "version"], env=quiet, capture_output=True, check=False).stdout
    except OSError:
        return ()
    return tuple(int(number) for number in re.findall(rb"\d+", output)[:3])


def _environment_cli() -> Path:
    return Path(sys.prefix, "bin/pulumi")


def _our_links() -> list[Path]:
    """Returns the symlinks in bin/ that gpurig created."""
    links = (path for path in _environment_cli().parent.glob("pulumi*") if path.is_symlink())
    conda = Path(sys.prefix, "pulumi").resolve()
    return [link for link in links if link.readlink().name == release.LAUNCHER or link.resolve().is_relative_to(conda)]


def _users_cli() -> str | None:
    folders = os.get_exec_path()
    if _environment_cli() in _our_links():
        folders = [folder for folder in folders if Path(folder).resolve() != _environment_cli().parent.resolve()]
    return shutil.which("pulumi", path=os.pathsep.join(folders))


def _link(programs: dict[str, Path]) -> None:
    # Remove every stale link: an old language host on PATH would override the one that comes with another CLI.
    for link in _our_links():
        if programs.get(link.name) != link.readlink():
            link.unlink()
    # `pulumi` is linked last, because its presence is taken to mean that all the programs are there.
    for name in sorted(programs, reverse=True):
        if not os.path.lexists(link := _environment_cli().with_name(name)):
            link.symlink_to(programs[name])


def _from_conda_forge(folder: Path) -> dict[str, Path]:
    print(f"The Pulumi CLI is missing: installing conda-forge's into {sys.prefix}", file=sys.stderr, flush=True)
    command = [sys.executable, "-c", _FETCH, str(folder)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if done.returncode != 0:
        message = f"The Pulumi CLI could not be fetched: {done.stderr.strip()[-500:]}."
        raise refuse("download-failed", "pulumi", message, _REMEDY)
    return {program.name: program for program in (folder / "bin").glob("pulumi*")}


def main() -> None:
    parser = argparse.ArgumentParser("python -m gpurig.pulumi_cli")
    parser.add_argument("--current", action="store_true", help="fetch a current release, as cloud stacks need")
    try:
        for problem in install(parser.parse_args().current):
            print(f"warning: {problem}", file=sys.stderr)
    except Refused as refused:
        sys.exit(f"error: {refused}")
