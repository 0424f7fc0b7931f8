"""Reads poetry.lock. Poetry has no library for it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpurig.spec.dependencies import EVERY_PYTHON, Dependencies, Local, Need, Pin
from gpurig.spec.dependencies.poetry_syntax import poetry_requirement
from gpurig.spec.dependencies.pylock import checked, places_in, without_other_platforms
from gpurig.spec.dependencies.pyproject import by_name, table
from gpurig.spec.dependencies.reading import MAX_LOCK_BYTES, Reader, need_of, pythons_for, pythons_of_wheel, toml_in

Package = dict[str, Any]


def read_poetry_lock(
    reader: Reader, path: Path, declared: Dependencies, extras: frozenset[str], groups: frozenset[str]
) -> Dependencies:
    name, text = reader.name(path), reader.text(path, MAX_LOCK_BYTES)
    lock, places = toml_in(without_other_platforms(text), name), places_in(text, name)
    packages, old_files = lock.get("package", []), by_name(table(lock, "metadata", "files"))
    if all("groups" in package for package in packages):
        chosen = [_pythons_by_group(package, extras, groups | {"main"}) for package in packages]
    else:
        chosen = _reached(packages, declared)
    pins, local = [], []
    for package, pythons in zip(packages, chosen, strict=True):
        source = package.get("source", {})
        if pythons and source.get("type") in ("directory", "file"):
            local.append(Local((path.parent / source["url"]).resolve(), "package"))
        elif pythons:
            files = package.get("files") or old_files.get(canonicalize_name(package["name"]), [])
            where = places.get((package["name"], package["version"]), name)
            pins.append(checked(_pin(package, files, where)._replace(pythons=pythons)))
    return Dependencies(files=(name,), pins=tuple(pins), local=tuple(local))


def _pin(package: Package, files: list[dict[str, str]], where: str) -> Pin:
    source, url = package.get("source", {}), ""
    if source.get("type") in ("git", "url"):
        repository = (
            source["url"].replace(":", "/", 1).replace("git@", "ssh://git@", 1)
            if source["url"].startswith("git@")
            else source["url"]
        )
        url = f"git+{repository}@{source['resolved_reference']}" if source["type"] == "git" else source["url"]
        url += f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    files = [file for file in files if not file["file"].endswith((".exe", ".egg", ".msi"))]
    wheels = {file["hash"]: pythons_of_wheel(file["file"]) for file in files if file["file"].endswith(".whl")}
    hashes = tuple(
        file["hash"] for file in files if wheels.get(file["hash"], True) and file["hash"].startswith("sha256:")
    )
    index = source["url"] if source.get("type") == "legacy" else ""
    # A lock that lists no files leaves open whether there is a wheel.
    pythons = frozenset().union(*wheels.values()) if files or url.startswith("git+") else EVERY_PYTHON
    has_source = len(wheels) < len(files) or url.startswith("git+")
    name = canonicalize_name(package["name"])
    return Pin(name, package["version"], where, hashes, url, index, wheels=pythons, has_source=has_source)


def _pythons_by_group(package: Package, extras: frozenset[str], groups: frozenset[str]) -> frozenset[str]:
    markers = package.get("markers", "")
    wanted = (group for group in package["groups"] if canonicalize_name(group) in groups)
    return frozenset().union(
        *(pythons_for(markers if isinstance(markers, str) else markers.get(group, ""), extras) for group in wanted)
    )


def _reached(packages: list[Package], declared: Dependencies) -> list[frozenset[str]]:
    """Returns the Pythons that need each package. Before format 2.1, only the path from the project shows that."""
    versions: dict[str, list[int]] = {}
    for number, package in enumerate(packages):
        versions.setdefault(canonicalize_name(package["name"]), []).append(number)
    reached: dict[tuple[int, str], frozenset[str]] = {}
    local = [
        Need("", name)
        for name, found in versions.items()
        if table(packages[found[0]], "source").get("type") in ("directory", "file")
    ]
    waiting = [*declared.needs, *local]
    while waiting:
        need = waiting.pop()
        found = versions.get(need.name, [])
        for number, pythons in _candidates(need, {one: packages[one] for one in found}).items():
            for extra in ("", *map(canonicalize_name, need.extras)):
                if more := pythons - reached.get((number, extra), frozenset()):
                    reached[number, extra] = reached.get((number, extra), frozenset()) | more
                    needs = _needs_of(packages[number], extra, versions)
                    waiting += (one._replace(pythons=one.pythons & more) for one in needs)
    return [reached.get((number, ""), frozenset()) for number in range(len(packages))]


def _candidates(need: Need, packages: dict[int, Package]) -> dict[int, frozenset[str]]:
    """Returns the Pythons for which each locked version of a package meets the need. The newest, last, goes first."""
    if len(packages) == 1:
        return dict.fromkeys(packages, need.pythons)
    chosen, left = {}, need.pythons
    for number, package in reversed(packages.items()):
        if SpecifierSet(need.specifier).contains(package["version"], prereleases=True):
            runs_on = need_of(poetry_requirement("any", {"python": package.get("python-versions", "*")})).pythons
            chosen[number], left = left & runs_on, left - runs_on
    return chosen


def _needs_of(package: Package, extra: str, versions: dict[str, list[int]]) -> Iterator[Need]:
    listed = by_name(table(package, "extras")).get(extra, ())
    members = {canonicalize_name(text.replace("[", " ").replace("(", " ").split()[0]) for text in listed}
    for name, wanted in by_name(table(package, "dependencies")).items():
        for one in wanted if isinstance(wanted, list) else [wanted]:
            entry = one if isinstance(one, dict) else {"version": one}
            if name in members if extra else not entry.get("optional"):
                pythons = pythons_for(entry.get("markers", ""), frozenset([extra]))
                # Parsing a range is slow, and it matters only where the lock has a choice.
                has_choice = len(versions.get(name, ())) > 1
                specifier = need_of(poetry_requirement(name, entry.get("version", "*"))).specifier if has_choice else ""
                yield Need("", name, specifier=specifier, extras=frozenset(entry.get("extras", ())), pythons=pythons)
