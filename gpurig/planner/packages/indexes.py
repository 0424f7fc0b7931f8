"""Asks the package indexes, through uv and rattler, for a set of packages that fit together."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import rattler
import tomli
from uv import find_uv_bin

from gpurig.base.problems import Refused, refuse
from gpurig.base.versions import parts
from gpurig.catalog.libraries import libraries
from gpurig.plan import Recipe
from gpurig.planner.contents.items import part_of
from gpurig.planner.installers.common import options_for
from gpurig.planner.pypi import package_name, pin_line, torch_index
from gpurig.spec.dependencies import Pin
from gpurig.spec.dependencies.pylock import pin_of
from gpurig.spec.mirrors import Mirrors
from gpurig.spec.values import shortened

# Debian 12's Python, which installs the wheels that hold only libraries.
_TOOLS_PYTHON = "3.11"
# The minor versions of glibc that uv can resolve for. Every system that the steps support has the first.
_GLIBCS = (28, *range(31, 41))


class Resolution(NamedTuple):
    pins: list[Pin]
    # The packages whose own requirements could not be learned.
    opaque: tuple[str, ...] = ()


def conda_pins(
    specs: tuple[str, ...], glibc: str, mirror: str | None, channels: Iterable[str] = (), cuda: str = ""
) -> tuple[str, ...]:
    present = {"__unix": "0", "__linux": "6.1", "__glibc": glibc} | ({"__cuda": cuda} if cuda else {})
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in present.items()
    ]
    places = [mirror if mirror and channel == "conda-forge" else channel for channel in channels or ["conda-forge"]]
    try:
        # As conda does by default, a later channel may supply what an earlier one has in the wrong version.
        priority = rattler.ChannelPriority.Disabled if len(places) > 1 else rattler.ChannelPriority.Strict
        solving = rattler.solve(
            places, specs, platforms=["linux-64", "noarch"], virtual_packages=system, channel_priority=priority
        )
        records = asyncio.run(solving)
    except Exception as error:  # rattler's errors share no base class
        raise _error("mirrors.conda", str(error), "Cannot solve" in str(error)) from None
    if bare := [record.file_name for record in records if not record.sha256]:
        message = f"The channel gives no SHA-256 for {bare[0]}."
        raise refuse("download-failed", "mirrors.conda", message, "No lock was written.")
    return tuple(sorted(f"{r.name.normalized} {r.version} {r.build} {(r.sha256 or b'').hex()}" for r in records))


def pypi_pins(
    recipe: Recipe, mirrors: Mirrors, glibc: str, preferred: Mapping[str, str] | None = None
) -> tuple[str, ...]:
    return tuple(pin_line(pin, recipe.python) for pin in resolve_pypi(recipe, mirrors, glibc, preferred).pins)


def resolve_pypi(
    recipe: Recipe, mirrors: Mirrors, glibc: str, preferred: Mapping[str, str] | None = None, alone: bool = False
) -> Resolution:
    """Returns the packages for a recipe. With `alone`, they come without their dependencies."""
    opaque: list[str] = []
    from_conda = _from_conda(recipe)
    while (
        done := _compile(recipe, mirrors, glibc, {**from_conda, **(preferred or {})}, alone, opaque)
    ).returncode != 0:
        # Some packages import torch to list their requirements. They are built on the machine, once it is there.
        built = re.search(r"Failed to (?:download and )?build `(.+?)`.*No module named 'torch'", done.stderr, re.DOTALL)
        address = built[1] if built and built[1].startswith("git+") else ""
        name = package_name(
            re.split(r"\.git\b|[@#]", address.split("/")[4])[0] if address.count("/") > 3 else built[1] if built else ""
        )
        if not name or name in opaque:
            is_conflict = "No solution found" in done.stderr and not re.search(r"\b40[13]\b", done.stderr)
            raise _error("mirrors.pypi", done.stderr, is_conflict)
        opaque.append(name)
        recipe = replace(
            recipe, pypi=tuple(f"{name} @ {one}" if address and one.startswith(address) else one for one in recipe.pypi)
        )
    pins = map(pin_of, tomli.loads(done.stdout).get("packages", ()))
    return Resolution(
        [pin._replace(index_url="") for pin in pins if from_conda.get(pin.name) != pin.version], tuple(opaque)
    )


def _from_conda(recipe: Recipe) -> dict[str, str]:
    """Returns the versions of the Python packages that the user's conda environment holds, by their names on PyPI."""
    records = (pin.split() for pin in (recipe.conda_pins if recipe.channels else ()))
    named = {
        "torch" if name == "pytorch" else package_name(name): version
        for name, version, build, _ in records
        if "py" in build
    }
    return {name: version for name, version in named.items() if re.fullmatch(r"\d+(\.\d+)*(\.post\d+)?", version)}


def _compile(
    recipe: Recipe, mirrors: Mirrors, glibc: str, preferred: Mapping[str, str], alone: bool, opaque: list[str]
) -> subprocess.CompletedProcess[str]:
    minor = max((one for one in _GLIBCS if (2, one) <= parts(glibc)), default=_GLIBCS[0])
    command = [
        find_uv_bin(),
        "--config-file=uv.toml",
        "--no-python-downloads",
        "--color=never",
        "--quiet",
        "pip",
        "compile",
        "wanted.txt",
    ]
    command += [
        "--output-file=pylock.toml",
        "--constraints=constraints.txt",
        "--overrides=overrides.txt",
        "--excludes=excludes.txt",
    ]
    python = recipe.python or _TOOLS_PYTHON
    command += [f"--python-platform=x86_64-manylinux_2_{minor}", f"--python-version={python}"]
    command += [f"--python={_interpreter(python)}"]
    command += [*options_for(recipe, mirrors), *(["--no-deps"] if alone or not recipe.python else [])]
    # An address may hold a token, so it is not passed as an argument.
    environment = (
        os.environ | {"GIT_TERMINAL_PROMPT": "0"} | ({"UV_DEFAULT_INDEX": mirrors.pypi} if mirrors.pypi else {})
    )
    if (backend := recipe.torch_backend) and (index := torch_index(backend, mirrors)):
        environment["UV_INDEX"] = f"{index}/{backend}"
    elif backend:
        command.append(f"--torch-backend={backend}")
    # Conda's build of a framework must stay, unless the user's pip list names it as well.
    listed = set(map(package_name, recipe.pypi))
    files = {
        "wanted.txt": recipe.pypi,
        "constraints.txt": recipe.constraints,
        "overrides.txt": recipe.overrides,
        "excludes.txt": [name for name in _from_conda(recipe) if part_of(name) and name not in listed],
        "uv.toml": _settings(opaque),
    }
    if preferred:
        # uv keeps the versions that its output file names, as far as they fit.
        entries = (f'[[packages]]\nname = "{name}"\nversion = "{version}"' for name, version in preferred.items())
        files["pylock.toml"] = ['lock-version = "1.0"', 'created-by = "gpurig"', *entries]
    with tempfile.TemporaryDirectory(prefix="gpurig-") as folder:
        for name, lines in files.items():
            Path(folder, name).write_text("\n".join(lines), encoding="utf-8")
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        done.stdout = "" if done.returncode else Path(folder, "pylock.toml").read_text(encoding="utf-8")
    return done


@cache
def _interpreter(python: str) -> str:
    """Returns the Python that runs a setup.py. uv would search at each call, which takes half a second with pyenv."""
    command = [
        find_uv_bin(),
        "--no-config",
        "--no-python-downloads",
        "python",
        "find",
        "--no-project",
        "--system",
        python,
    ]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return sys.executable if done.returncode else os.fsdecode(done.stdout).strip()


def _settings(opaque: list[str]) -> list[str]:
    """Returns uv's settings, which spare it from running a setup.py that needs torch or CUDA."""
    lines: list[str] = []
    with_wheels: list[str] = []
    for key, library in libraries().items():
        if library.dependencies is None:
            # A resolver that backs off to an old source archive would otherwise try to build it.
            with_wheels += library.packages or [key]
            continue
        for version in (
            "",
            *(one for one in library.by_version if library.dependencies_of(one) != library.dependencies),
        ):
            lines += ["[[dependency-metadata]]", f'name = "{key}"', f'version = "{version}"' * bool(version)]
            lines.append(f"requires-dist = {json.dumps(library.dependencies_of(version))}")
    for name in opaque:
        # An index's package takes the entry without a version, and a repository the one with it.
        lines += [f'[[dependency-metadata]]\nname = "{name}"\n{version}' for version in ("", 'version = "0"')]
    return [*lines, "[pip]", f"only-binary = {json.dumps(with_wheels)}"]


def _error(key: str, output: str, is_conflict: bool) -> Refused:
    cause = re.sub(
        r"No solution found when resolving dependencies\W*(cause:)?",
        "",
        output.rpartition("error:")[2] if is_conflict else output.replace("error:", "", 1),
    )
    # A failed build ends with its cause, after a long traceback.
    cause = re.sub(r"\[std(out|err)\].*\n *(\w+(Error|Exception):)", r"\2", cause, flags=re.DOTALL)
    cause = shortened(" ".join(re.split(r"\n\s*hint:", cause)[0].split()), 700)
    if is_conflict:
        return refuse("incompatible", "software", f"The packages do not fit together. {cause}", "Change one of them.")
    return refuse("download-failed", key, f"The packages could not be resolved: {cause}", "No lock was written.")
