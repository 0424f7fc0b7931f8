"""Reads pylock.toml (PEP 751). uv also writes its own lock, and what it resolves, in that format."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpurig.spec.dependencies import Dependencies, Local, Pin
from gpurig.spec.dependencies.reading import (
    MAX_LOCK_BYTES,
    Reader,
    is_version,
    need_of,
    place_of,
    public_url,
    pythons_for,
    pythons_of_wheel,
    toml_in,
)
from gpurig.spec.values import Invalid

_EXPORT_SECONDS = 30
# Most of a lock is such lines, and parsing them would take most of the time of a plan.
_OTHER_PLATFORM = re.compile(
    r"(macosx|musllinux|pypy|graalpy)_|(win32|amd64|arm64|aarch64|i686|ppc64le|s390x|armv7l|riscv64)\.whl"
)


def without_other_platforms(text: str) -> str:
    """Returns a lock with the lines emptied that each hold only one wheel for another platform."""
    return "\n".join(
        ""
        if line.endswith("},") and line.count('.whl"') == 1 and line.lstrip()[0] == "{" and _is_foreign(line)
        else line
        for line in text.split("\n")
    )


def _is_foreign(line: str) -> bool:
    end = line.index('.whl"') + 4
    return bool(_OTHER_PLATFORM.search(line, line.rfind("-", 0, end), end))


def places_in(text: str, name: str) -> dict[tuple[str, str], str]:
    """Returns the place of each package in a lock, by its name and version."""
    places, line, counted = {}, 1, 0
    for found in re.finditer(r'\nname = "([^"\n]+)"\nversion = "([^"\n]+)"', text):
        line, counted = line + text.count("\n", counted, found.start() + 1), found.start() + 1
        places[found[1], found[2]] = f"{name}:{line}"
    return places


def checked(pin: Pin) -> Pin:
    """Returns the pin, if its parts are single words. They become a line of a requirements file."""
    has_version = is_version(pin.version) or (pin.url and not pin.version)
    if not has_version or not re.fullmatch(
        r"[a-z0-9][\w.-]* [\w.+!-]*( \w+:[0-9a-f]+)*", " ".join((pin.name, pin.version, *pin.hashes))
    ):
        raise Invalid(f"{pin.where}: the entry for {pin.name!r} is damaged.", "Lock the project again.", "bad-file")
    for url in filter(None, (pin.url, pin.index_url)):
        public_url(url, pin.where)
    return pin


def pin_of(package: dict[str, Any], where: str = "") -> Pin:
    """Returns a package of a pylock.toml that does not come from a local path."""
    archive, source = package.get("archive"), package.get("sdist")
    files = [*package.get("wheels", ()), *([archive] if archive else [])]
    fitting = [
        (file, pythons)
        for file in files
        if (pythons := pythons_of_wheel(file.get("name") or file.get("url") or file.get("path") or ""))
    ]
    has_source = bool(source or "vcs" in package or (archive and ".whl" not in archive["url"]))
    kept = [archive] if archive else [*(file for file, _ in fitting), *([source] if source else [])]
    hashes = tuple(f"sha256:{file['hashes']['sha256']}" for file in kept if "sha256" in file.get("hashes", ()))
    origin, url = package.get("vcs") or archive or {}, ""
    if origin:
        url = (
            f"{origin['type']}+{origin['url']}@{origin['commit-id']}"
            if "vcs" in package
            else origin["url"].partition("#")[0]
        )
        url += f"#subdirectory={origin['subdirectory']}" if origin.get("subdirectory") else ""
    wheels = frozenset().union(*(pythons for _, pythons in fitting))
    name, version = canonicalize_name(package["name"]), package.get("version", "")
    return Pin(name, version, where, hashes, url, package.get("index", ""), wheels=wheels, has_source=has_source)


def read_pylock(
    reader: Reader, path: Path, extras: frozenset[str], groups: frozenset[str] | None, indexes: Collection[str]
) -> Dependencies:
    text = reader.text(path, MAX_LOCK_BYTES)
    return _dependencies(reader, path, text, text, extras, groups, indexes)


def read_uv_lock(
    reader: Reader, path: Path, extras: frozenset[str], groups: frozenset[str] | None, indexes: Collection[str]
) -> Dependencies:
    from uv import find_uv_bin

    original = reader.text(path, MAX_LOCK_BYTES)
    # With --frozen, uv neither builds the project nor starts a Python of the project's.
    command = [find_uv_bin(), "export", "--frozen", "--offline", "--no-cache", "--no-config", "--format=pylock.toml"]
    command += [f"--extra={extra}" for extra in sorted(extras)]
    command += [] if groups is None else ["--no-default-groups", *(f"--group={group}" for group in sorted(groups))]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("UV_")} | {"NO_COLOR": "1"}
    done = subprocess.run(
        command,
        cwd=path.parent,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        timeout=_EXPORT_SECONDS,
        check=False,
    )
    if done.returncode != 0:
        cause = " ".join(done.stderr[done.stderr.find("error:") :].removeprefix("error:").split())
        fix = "Choose other extras or groups." if "incompatible" in cause else "Run `uv lock` in the project."
        raise Invalid(f"uv cannot read {reader.name(path)}: {cause}", fix, "bad-file")
    return _dependencies(reader, path, done.stdout, original, extras, groups, indexes)


def _dependencies(
    reader: Reader,
    path: Path,
    text: str,
    original: str,
    extras: frozenset[str],
    groups: frozenset[str] | None,
    indexes: Collection[str],
) -> Dependencies:
    name = reader.name(path)
    lock, places = toml_in(without_other_platforms(text), name), places_in(original, name)
    if not str(lock.get("lock-version")).startswith("1."):
        raise Invalid(
            f"{name} is not in version 1 of the pylock format.", "Lock the project again, or update gpurig.", "bad-file"
        )
    chosen = frozenset(lock.get("default-groups", ())) | (groups or frozenset())
    if not any(pythons_for(marker, extras, chosen) for marker in lock.get("environments") or [""]):
        raise Invalid(
            f"{name} was not made for x86-64 Linux.", "Lock the project for that platform too.", "incompatible"
        )
    pins, local = [], []
    for package in lock.get("packages", ()):
        if not (pythons := pythons_for(package.get("marker", ""), extras, chosen)):
            continue
        if place := (package.get("directory") or package.get("archive") or {}).get("path"):
            local.append(Local((path.parent / place).resolve(), "package"))
        else:
            where = places.get((package["name"], package.get("version")), name)
            pins.append(checked(pin_of(package, where)._replace(pythons=pythons)))
    python = lock.get("requires-python")
    limits = (need_of(f"python{python}", place_of("requires-python", original, name)),) if python else ()
    return Dependencies(files=(name,), pins=_with_default_index(pins, indexes), python=limits, local=tuple(local))


def _with_default_index(pins: list[Pin], declared: Collection[str]) -> tuple[Pin, ...]:
    """Returns the pins without the index that the project does not name itself, so that a mirror can replace it."""
    own = {url.rstrip("/") for url in declared}
    others = Counter(
        pin.index_url
        for pin in pins
        if pin.index_url and pin.index_url.rstrip("/") not in own and "pytorch" not in pin.index_url
    )
    default = max(others, key=others.__getitem__, default="")
    return tuple(pin._replace(index_url="") if pin.index_url == default else pin for pin in pins)
