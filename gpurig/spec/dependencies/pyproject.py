"""Reads what a package declares: in pyproject.toml, with the tables of uv and Poetry, or else for setuptools."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpurig.base.versions import satisfies
from gpurig.spec.dependencies import Dependencies, Local, Need, Note
from gpurig.spec.dependencies.pip import read_lines, read_requirements
from gpurig.spec.dependencies.poetry_syntax import poetry_requirement
from gpurig.spec.dependencies.reading import Reader, index_at, need_of, place_of, pythons_for, toml_in
from gpurig.spec.dependencies.setup_files import Declared, declared_for_setuptools
from gpurig.spec.values import Invalid


def read_package(reader: Reader, path: Path, extras: frozenset[str]) -> Dependencies:
    """Returns what a package in the project needs, with the package itself. An extra that it lacks adds nothing."""
    package = Package(reader, path)
    return Dependencies(local=(Local(path.resolve(), "package"),)) + package.dependencies(extras)


def table(data: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        data = data.get(key, {})
    return dict(data)


def by_name(named: Mapping[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in named.items()}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


class Package:
    def __init__(self, reader: Reader, folder: Path) -> None:
        self.reader, self.folder = reader, folder
        path = folder / "pyproject.toml"
        self.file, self.text = reader.name(path), reader.text(path) if path.exists() else ""
        self.data = toml_in(self.text, self.file)
        self.project, self.uv = table(self.data, "project"), table(self.data, "tool", "uv")
        self.poetry = table(self.data, "tool", "poetry")
        self.name = canonicalize_name(self.project.get("name") or self.poetry.get("name") or "")

    @cached_property
    def _setup(self) -> Declared:
        is_static = self.poetry or (self.project and "dependencies" not in self.project.get("dynamic", ()))
        return Declared() if is_static else declared_for_setuptools(self.reader, self.folder)

    @property
    def itself(self) -> Local:
        """Returns how to install the package. Many projects are only a folder of scripts."""
        is_named = self.name and ("build-system" in self.data or "scripts" in self.project)
        is_package = is_named or (self.folder / "setup.py").exists() or bool(self._setup.needs)
        opts_out = self.uv.get("package") is False or self.poetry.get("package-mode") is False
        return Local(self.folder.resolve(), "package" if is_package and not opts_out else "folder")

    @property
    def extras(self) -> set[str]:
        dynamic = table(self.data, "tool", "setuptools", "dynamic", "optional-dependencies")
        tables = (
            table(self.project, "optional-dependencies"),
            table(self.poetry, "extras"),
            dynamic,
            self._setup.extras,
        )
        return {name for one in tables for name in by_name(one)}

    @cached_property
    def poetry_groups(self) -> dict[str, dict[str, Any]]:
        old = {"dev": {"dependencies": self.poetry["dev-dependencies"]}} if "dev-dependencies" in self.poetry else {}
        return old | by_name(table(self.poetry, "group"))

    @cached_property
    def _standard_groups(self) -> dict[str, list[Any]]:
        groups = by_name(table(self.data, "dependency-groups"))
        dev = self.uv.get("dev-dependencies")
        return groups | ({"dev": [*groups.get("dev", ()), *dev]} if dev is not None else {})

    @property
    def groups(self) -> set[str]:
        return {*self._standard_groups, *self.poetry_groups}

    def dependencies(self, extras: frozenset[str], groups: frozenset[str] = frozenset()) -> Dependencies:
        """Returns what the package needs with these extras and groups, unless they have been read already."""
        extras = frozenset(map(canonicalize_name, extras))
        parts = [("", ""), *(("extra", name) for name in sorted(extras)), *(("group", name) for name in sorted(groups))]
        found = Dependencies()
        for kind, name in parts:
            if self.reader.is_new(self.folder, f"{kind} {name}"):
                found += self._part(kind, name, extras, groups)
        return found

    def _part(self, kind: str, name: str, extras: frozenset[str], groups: frozenset[str]) -> Dependencies:
        found, lines = Dependencies() if kind else self._settings(), []
        for entry in self._entries(kind, name):
            if isinstance(entry, Path):
                found += read_requirements(self.reader, entry, read_package)
            elif isinstance(entry, dict):
                found += self.dependencies(extras, frozenset([canonicalize_name(entry["include-group"])]))
            elif not re.match(r"[\w.-]+ *($|[\[(<>=!~;])", entry[1]):
                lines.append(entry)
            elif (need := need_of(entry[1], entry[0])).name == self.name:
                found += self.dependencies(need.extras | extras) if need.pythons else Dependencies()
            else:
                text, more = self._from_its_source(need, extras, groups)
                lines.append((need.where, text))
                found += more
        return read_lines(self.reader, lines, self.folder, read_package) + found

    def _entries(self, kind: str, name: str) -> Iterator[tuple[str, str] | Path | dict[str, str]]:
        """Yields each requirement with its place, each file that lists more, and each group that is included."""
        dynamic = table(self.data, "tool", "setuptools", "dynamic")
        hatch = table(self.data, "tool", "hatch", "metadata", "hooks", "requirements_txt")
        setup: Sequence[tuple[str, str] | Path] = ()
        if kind == "group":
            listed, files = self._standard_groups.get(name, []), []
            poetry = table(self.poetry_groups, name, "dependencies")
        elif kind == "extra":
            listed = by_name(table(self.project, "optional-dependencies")).get(name, [])
            files = _listed(by_name(table(dynamic, "optional-dependencies")).get(name, {}).get("file"))
            setup = by_name(self._setup.extras).get(name, [])
            members = set(map(canonicalize_name, by_name(table(self.poetry, "extras")).get(name, ())))
            poetry = {
                key: one for key, one in table(self.poetry, "dependencies").items() if canonicalize_name(key) in members
            }
        else:
            listed, setup = self.project.get("dependencies", []), self._setup.needs
            files = _listed(table(dynamic, "dependencies").get("file") or hatch.get("files"))
            # Beside the standard list, Poetry's own only adds details such as sources.
            poetry = (
                {}
                if listed
                else table(self.poetry, "dependencies") | table(self.poetry, "group", "main", "dependencies")
            )
        if not isinstance(listed, list) or not all(isinstance(item, str | dict) for item in listed):
            raise TypeError("dependencies must be a list of texts")
        for item in listed:
            if isinstance(item, dict):
                yield item
            else:
                # Within an extra's own list, a marker for that extra holds.
                text = re.sub(r"\bextra *== *(['\"]).*?\1", "os_name == 'posix'", item) if kind == "extra" else item
                yield place_of(item.partition(";")[0], self.text, self.file), text.strip()
        yield from setup
        yield from (self.folder / file for file in files)
        for key, value in poetry.items():
            for one in value if isinstance(value, list) else [value]:
                if key != "python" and (kind or not (isinstance(one, dict) and one.get("optional"))):
                    yield place_of(f"{key} =", self.text, self.file), poetry_requirement(key, one)

    def _settings(self) -> Dependencies:
        """Returns what holds for the package as a whole: its Pythons, constraints and indexes."""
        found = Dependencies(files=(self.file,) if self.project or self.poetry else ()) + self._setup.rest
        poetry_python = table(self.poetry, "dependencies").get("python")
        if wanted := self.project.get("requires-python"):
            found += Dependencies(
                python=(need_of(f"python{wanted}", place_of("requires-python", self.text, self.file)),)
            )
        elif poetry_python:
            place = place_of("\npython", self.text + "\n", self.file)
            found += Dependencies(python=(need_of(poetry_requirement("python", poetry_python), place),))
        # Only the outermost project's settings count, as for uv and Poetry.
        if self.folder.resolve() != self.reader.root:
            return found
        constraints, overrides = (
            tuple(
                need_of(text, place_of(text, self.text, self.file)) for text in self.uv.get(f"{key}-dependencies", ())
            )
            for key in ("constraint", "override")
        )
        options: tuple[str, ...] = ("--prerelease=allow",) if self.uv.get("prerelease") == "allow" else ()
        found += Dependencies(constraints=constraints, overrides=overrides)
        options += (
            (f"--exclude-newer={self.uv['exclude-newer']}",)
            if re.fullmatch(r"[\w:.+ -]+", str(self.uv.get("exclude-newer", "")))
            else ()
        )
        found += Dependencies(options=options)
        for index in self.indexes:
            # Both tools take a package from the first index that has it, and Poetry asks these last.
            if index.get("priority") in ("supplemental", "secondary") or index.get("secondary"):
                found += Dependencies(options=self._index(index, is_only=False).options)
            elif not (index.get("explicit") or index.get("priority") == "explicit"):
                found += self._index(index, is_only=index.get("format") != "flat")
        return found

    @property
    def indexes(self) -> list[dict[str, Any]]:
        plain = [{"url": url} for key in ("index-url", "extra-index-url") for url in _listed(self.uv.get(key))]
        flat = [{"url": url, "format": "flat"} for url in self.uv.get("find-links", ())]
        every = [*self.uv.get("index", ()), *self.poetry.get("source", ()), *plain, *flat]
        return [index for index in every if str(index.get("url")).startswith("http")]

    def _index(self, index: dict[str, Any], is_only: bool) -> Dependencies:
        option = (
            "--find-links"
            if index.get("format") == "flat"
            else "--default-index"
            if index.get("default")
            else "--index"
        )
        return index_at(index["url"], place_of(index["url"], self.text, self.file), (option,), is_only)

    def _from_its_source(self, need: Need, extras: frozenset[str], groups: frozenset[str]) -> tuple[str, Dependencies]:
        """Returns the requirement as its entry in uv's or Poetry's sources changes it, and the index that it names."""
        poetry = by_name(table(self.poetry, "dependencies")).get(need.name)
        sources = [*_listed(by_name(table(self.uv, "sources")).get(need.name)), *_listed(poetry)]
        for source in (one for one in sources if isinstance(one, dict) and need.pythons):
            is_chosen = all(
                canonicalize_name(source[key]) in chosen
                for key, chosen in (("extra", extras), ("group", groups))
                if key in source
            )
            limits = {key: source[key] for key in ("python", "platform", "markers") if key in source}
            marker = poetry_requirement("any", limits).partition(";")[2] if limits else source.get("marker", "")
            if not (is_chosen and need.pythons & pythons_for(marker, extras)):
                continue
            index = next(
                (one for one in self.indexes if one.get("name", "") == source.get("index", source.get("source"))), None
            )
            if index:
                return need.text, self._index(index, is_only=need.name == "torch")
            place = self._member(need) if source.get("workspace") else _address(source)
            if place:
                marker, wanted = need.text.partition(";")[2], f"[{','.join(sorted(need.extras))}]" * bool(need.extras)
                return f"{need.name}{wanted} @ {place}" + (f" ;{marker}" if marker else ""), Dependencies()
        return need.text, Dependencies()

    @property
    def members(self) -> list[Path]:
        workspace = table(self.uv, "workspace")
        listed, left_out = (
            {one for pattern in workspace.get(key, ()) for one in self.folder.glob(pattern)}
            for key in ("members", "exclude")
        )
        return sorted(one for one in listed - left_out if (one / "pyproject.toml").is_file())

    def _member(self, need: Need) -> str:
        root = Package(self.reader, self.reader.root)
        for folder in (root.folder, *root.members):
            if Package(self.reader, folder).name == need.name:
                return f"./{self.reader.name(folder)}"
        fix = "Name the workspace's root as the project."
        raise Invalid(f"{need.where}: the workspace has no member {need.name}.", fix, "not-found")


def _address(source: dict[str, Any]) -> str:
    """Returns where an entry of uv's or Poetry's says that a package comes from, if not from an index."""
    part = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    if "git" in source:
        revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
        repository = re.sub(r"^git@([^:/]+):", r"ssh://git@\1/", source["git"].removeprefix("git+"))
        return f"git+{repository}{revision}{part}"
    return str(f"{source['url']}{part}" if "url" in source else f"file:{source['path']}" if "path" in source else "")


def stale_lock_notes(found: Dependencies, lock: str, command: str) -> tuple[Note, ...]:
    """Returns a note if the project asks for a package or a version that its lock does not have."""
    locked: dict[str, list[str]] = {}
    for pin in found.pins:
        locked.setdefault(pin.name, []).append(pin.version)
    changed = {"", *(one.name for one in found.overrides)}
    for need in found.needs:
        if need.where.startswith("pyproject.toml") and ";" not in need.text and need.name not in changed:
            versions = locked.get(need.name, ())
            if not any(not (version and need.specifier) or satisfies(version, need.specifier) for version in versions):
                has = f"{need.name} {versions[0]}" if versions else f"no {need.name}"
                return (
                    Note(f"{need.where} has {need.text}, but {lock} has {has}, and is obeyed.", f"Run `{command}`."),
                )
    return ()
