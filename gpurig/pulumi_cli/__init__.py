"""Gives this Python's environment a Pulumi CLI: python -m gpurig.pulumi_cli [--current]"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.pulumi_cli import release

# Before this, any difference between the program and a resource fails its import, and a kept data disk is imported.
_LEAST_FOR_CLOUDS = (3, 174)
_REMEDY = "Install the Pulumi CLI yourself (https://www.pulumi.com/docs/install/), then run this again."
# The CLI and its Python language host, without the Python that conda would add. In a process of its own, which can
# leave without waiting for the installer's threads.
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
    """Afterwards one is on PATH, or in this environment's bin/. Only `current` asks more than conda-forge."""
    prefix, theirs, problems = Path(sys.prefix), _theirs(), []
    if os.name == "nt" or sys.prefix == sys.base_prefix or not os.access(prefix, os.W_OK):
        if not (theirs or _own().exists()):
            raise refuse("pulumi", "The Pulumi CLI is not installed.", _REMEDY)
        return age_warnings(theirs or str(_own())) if current else []
    if theirs and _version(theirs) >= _LEAST_FOR_CLOUDS:
        # Ours would hide it as soon as the environment is activated.
        _link({})
        return []
    if current and not release.launcher().exists():
        try:
            release.fetch()
        except release.NotFetched as reason:
            message = f"A current CLI could not be fetched, so an older one is used: {reason}."
            problems.append(Problem("warning", "pulumi", message, _REMEDY))
    if release.launcher().exists():
        _link({"pulumi": release.launcher()})
    elif not (theirs or _own().exists()):
        _link(_from_conda_forge(prefix / "pulumi"))
    return problems or (age_warnings(str(_own())) if current else [])


def age_warnings(program: str) -> list[Problem]:
    """What a stack on a cloud should be told about this CLI."""
    if not () < (version := _version(program)) < _LEAST_FOR_CLOUDS:
        return []
    message = f"{program} is v{'.'.join(map(str, version))}, which can fail to take a kept data disk back."
    fix = "Run `python -m gpurig.pulumi_cli --current` in the activated environment, or install a current CLI yourself."
    return [Problem("warning", "pulumi", message, fix)]


def in_use() -> str:
    """The one that gpurig runs."""
    if not (shutil.which("pulumi") or _own().exists()):
        install()
    return shutil.which("pulumi") or str(_own())


def _version(program: str) -> tuple[int, ...]:
    """Empty where it does not tell."""
    quiet = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        told = subprocess.run([program, "version"], env=quiet, capture_output=True, check=False).stdout
    except OSError:
        return ()
    return tuple(int(number) for number in re.findall(rb"\d+", told)[:3])


def _own() -> Path:
    return Path(sys.prefix, "bin/pulumi")


def _links() -> list[Path]:
    """Those that gpurig made."""
    links = (path for path in _own().parent.glob("pulumi*") if path.is_symlink())
    return [
        link
        for link in links
        if link.readlink().name == release.LAUNCHER
        or link.resolve().is_relative_to(Path(sys.prefix, "pulumi").resolve())
    ]


def _theirs() -> str | None:
    """The CLI that the user installed."""
    folders = os.get_exec_path()
    if _own() in _links():
        folders = [folder for folder in folders if Path(folder).resolve() != _own().parent.resolve()]
    return shutil.which("pulumi", path=os.pathsep.join(folders))


def _link(programs: dict[str, Path]) -> None:
    # All of the old ones go: a language host on PATH would beat the one that comes with another CLI.
    for link in _links():
        if programs.get(link.name) != link.readlink():
            link.unlink()
    # `pulumi` itself comes last, since it stands for all of them.
    for name in sorted(programs, reverse=True):
        if not os.path.lexists(link := _own().with_name(name)):
            link.symlink_to(programs[name])


def _from_conda_forge(folder: Path) -> dict[str, Path]:
    print(f"The Pulumi CLI is missing: installing conda-forge's into {sys.prefix}", file=sys.stderr, flush=True)
    command = [sys.executable, "-c", _FETCH, str(folder)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if done.returncode != 0:
        raise refuse("pulumi", f"The Pulumi CLI could not be fetched: {done.stderr.strip()[-500:]}.", _REMEDY)
    return {program.name: program for program in (folder / "bin").glob("pulumi*")}


def main() -> None:
    parser = argparse.ArgumentParser("python -m gpurig.pulumi_cli")
    parser.add_argument(
        "--current", action="store_true", help="fetch Pulumi's own release, as cloud stacks should have"
    )
    try:
        for problem in install(parser.parse_args().current):
            print(f"warning: {problem}", file=sys.stderr)
    except Refused as refused:
        sys.exit(f"error: {refused}")
