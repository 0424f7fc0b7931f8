"""Chooses which of a project's files to read."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gpurig.catalog import catalog
from gpurig.spec.dependencies import Dependencies, Note
from gpurig.spec.dependencies.pip import read_requirements
from gpurig.spec.dependencies.pylock import read_pylock, read_uv_lock
from gpurig.spec.dependencies.pyproject import Package, read_package, stale_lock_notes
from gpurig.spec.dependencies.reading import MAX_LOCK_BYTES, Reader
from gpurig.spec.values import Invalid

_LOCKS = ("uv.lock", "poetry.lock", "pylock.toml")
_LISTS = ("environment.yml", "environment.yaml", "requirements.txt")
_PACKAGES = ("pyproject.toml", "setup.py", "setup.cfg")
_OTHER_LISTS = (
    "requir*.txt",
    "requirements/**/*.txt",
    "*/requirements.txt",
    "conda*.y*ml",
    "env*.y*ml",
    "env*/*.y*ml",
    "*/environment.y*ml",
    "pylock.*.toml",
)
_NOT_FOR_A_GPU = (
    r"(^|/)[._]|(^|[/_.-])(dev|tests?|docs?|lint|ci|examples?|cpu|amd|rocm|apple|mac\w*|win\w*|intel|dml)[/_.-]"
)
_UNREAD = ("pdm.lock", "Pipfile", "pixi.toml", "pixi.lock", "conda-lock.yml", "uv.toml")
_EXPORT = "To have it obeyed, export it as pylock.toml, requirements.txt or environment.yml."
FILES = (*_LOCKS, *_LISTS, *_PACKAGES, "mix.exs")


def read_project(path: Path, extras: tuple[str, ...] = (), groups: tuple[str, ...] | None = None) -> Dependencies:
    """Returns what the project in a folder needs. A file's path chooses that file among the project's others."""
    folder = (path if path.is_dir() else path.parent).resolve()
    # A list in a folder such as requirements/ belongs to the project above.
    if path.is_file() and path.name not in FILES and not any((folder / name).exists() for name in (*_PACKAGES, ".git")):
        folder = folder.parent if any((folder.parent / name).exists() for name in (*_PACKAGES, ".git")) else folder
    present = [folder / name for name in FILES if (folder / name).is_file()] if path.is_dir() else [path]
    reader, found = Reader(folder), Dependencies()
    with _well_formed(reader, path):
        if any(one.name in ("mix.exs", "mix.lock") for one in present):
            from gpurig.spec.dependencies.mix import read_mix

            found = read_mix(reader, folder)
        if python := [one for one in present if not one.name.startswith("mix.")]:
            found += _python_project(reader, python[0], frozenset(map(canonicalize_name, extras)), groups)
        if path.is_dir() and not any(one.name.startswith("mix.") for one in present) and not _lists_enough(found):
            found = _with_other_list(reader, found, bool(present))
    if path.is_dir() and not found.pins and (unread := [name for name in _UNREAD if (folder / name).is_file()]):
        found += Dependencies(notes=(Note(f"gpurig does not read {unread[0]}.", _EXPORT),))
    return found


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (*FILES, *_UNREAD)) or bool(_other_lists(folder))


def _lists_enough(found: Dependencies) -> bool:
    return bool(found.needs or found.pins or found.conda)


def _other_lists(folder: Path) -> list[Path]:
    """Returns the files under other names that may be the project's list for a GPU."""
    paths = {path for pattern in _OTHER_LISTS for path in folder.glob(pattern) if path.is_file()}
    names = {path: path.relative_to(folder).as_posix().lower() for path in sorted(paths)}
    fitting = [path for path, name in names.items() if not re.search(_NOT_FOR_A_GPU, name)]
    return [path for path in fitting if re.search(r"nvidia|cuda|gpu", names[path])] or fitting


def _with_other_list(reader: Reader, found: Dependencies, has_package: bool) -> Dependencies:
    """Returns a project whose usual files list nothing, with its only other list. The user must choose among more."""
    others = _other_lists(reader.root)
    # Beside requirements-gpu.txt, a requirements-gpu-old.txt is a variant of it.
    others = [
        one for one in others if all(other.stem.startswith(one.stem) and other.parent == one.parent for other in others)
    ][:1] or others
    if len(others) == 1:
        return found + _python_project(reader, others[0], frozenset(), None)
    fix = f"Write one as the project's path: {', '.join(map(reader.name, others[:8]))}."
    if has_package:
        return found + Dependencies(notes=(Note("The project's usual files list no packages.", fix),) if others else ())
    if others:
        raise Invalid("The project has several lists of packages.", fix, "conflict")
    if unread := [name for name in _UNREAD if (reader.root / name).is_file()]:
        raise Invalid(f"gpurig does not read {unread[0]}.", _EXPORT, "unsupported")
    fix = f"gpurig looks for {', '.join(FILES)}. Name any other file by its path."
    raise Invalid(f"There is no dependency file in {reader.root}.", fix, "not-found")


def read_list(path: Path, root: Path) -> Dependencies:
    """Returns what a requirements file lists. Any other dependency file stands for its project."""
    if path.name in (*_PACKAGES, *_LOCKS) or path.suffix.lower() in (".toml", ".yml", ".yaml"):
        found = read_project(path)
        return replace(found, local=tuple(one for one in found.local if one.path != path.parent.resolve()))
    # Paths in the file start at the project that holds it.
    is_apart = any((path.parent / name).exists() for name in _PACKAGES) or root.resolve() not in path.resolve().parents
    reader = Reader((path.parent if is_apart else root).resolve())
    with _well_formed(reader, path):
        return read_requirements(reader, path, read_package)


@contextmanager
def _well_formed(reader: Reader, path: Path) -> Iterator[None]:
    """Reports a file whose syntax is right but whose values are of the wrong kind."""
    try:
        yield
    except Invalid:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        NotImplementedError,
        OSError,
        RecursionError,
        subprocess.TimeoutExpired,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        cause = "a value is of the wrong kind" if "object" in cause else cause
        message = f"{reader.last or path.name} is not laid out as its tool expects: {cause}."
        raise Invalid(message, "Check it with that tool.", "bad-file") from None


def _python_project(
    reader: Reader, chosen: Path, extras: frozenset[str], named: tuple[str, ...] | None
) -> Dependencies:
    package = Package(reader, reader.root)
    groups: frozenset[str] | None = None if named is None else frozenset(map(canonicalize_name, named))
    is_pylock = chosen.name.startswith("pylock.")
    # A pylock.toml has extras and groups of its own.
    for kind, wanted, known in (("extra", extras, package.extras), ("group", groups or (), package.groups)):
        if unknown := sorted(
            one for one in set(wanted) - known if not (is_pylock and one in reader.text(chosen, MAX_LOCK_BYTES))
        ):
            fix = f"Choose from: {', '.join(sorted(known))}." if known else f"Remove {kind}s."
            raise Invalid(f"The project has no {kind} {unknown[0]!r}.", fix)
    if chosen.name == "poetry.lock" and groups is None:
        groups = frozenset(name for name in package.groups if not package.poetry_groups.get(name, {}).get("optional"))
    found = package.dependencies(extras, groups or frozenset()) + _preferred_python(reader)
    # The root of a workspace may be no package itself, and then stands for all of them.
    for member in package.members if not package.name else ():
        found += read_package(reader, member, extras)
    indexes = [index["url"] for index in package.indexes]
    if chosen.name == "poetry.lock":
        from gpurig.spec.dependencies.poetry_lock import read_poetry_lock

        found = _locked(found, read_poetry_lock(reader, chosen, found, extras, groups or frozenset()), "poetry lock")
    elif chosen.name == "uv.lock":
        found = _locked(found, read_uv_lock(reader, chosen, extras, groups, indexes), "uv lock")
    elif is_pylock:
        found = _locked(found, read_pylock(reader, chosen, extras, groups, indexes), "uv export -o pylock.toml")
    elif chosen.suffix.lower() in (".yml", ".yaml"):
        from gpurig.spec.dependencies.conda import read_environment

        conda = read_environment(reader, chosen)
        found += conda
        # Such a file only provides the Python, and the project's README goes on with pip.
        names = {need.name for need in conda.conda}
        is_bare = not conda.needs and not any(names.intersection(one.conda_names) for one in catalog().wheels.values())
        if is_bare and (listed := reader.root / "requirements.txt").is_file():
            found += read_requirements(reader, listed, read_package)
    elif chosen.name not in _PACKAGES:
        found += read_requirements(reader, chosen, read_package)
    has_itself = any(one.path == reader.root for one in found.local)
    return found if has_itself else found + Dependencies(local=(package.itself,))


def _locked(declared: Dependencies, lock: Dependencies, command: str) -> Dependencies:
    """Returns the lock, with what else the project declares. Each pin knows its own index."""
    found = lock + replace(declared, options=(), torch_indexes=(), constraints=())
    return replace(found, overrides=(), notes=stale_lock_notes(found, lock.files[0], command))


def _preferred_python(reader: Reader) -> Dependencies:
    path = reader.root / ".python-version"
    found = re.search(r"(?m)^\D*?(3\.\d+)", reader.text(path)[:1000]) if path.is_file() else None
    return Dependencies(preferred_python=(found[1],) if found else ())
