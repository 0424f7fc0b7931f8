"""What a project's dependency files ask for. The modules here read those files, and run none of the project's code."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

# The Pythons that uv can install packages for, in order of preference.
PYTHONS = ("3.12", "3.11", "3.13", "3.10", "3.14", "3.9", "3.8", "3.7")
EVERY_PYTHON = frozenset(PYTHONS)


class Need(NamedTuple):
    """One requirement."""

    # As the resolver takes it.
    text: str
    # Normalized. It is empty for an address that does not show the package's name.
    name: str
    # The file and line, or empty for a value in the stack file.
    where: str = ""
    specifier: str = ""
    extras: frozenset[str] = frozenset()
    url: str = ""
    # The Pythons for which its marker holds on x86-64 Linux.
    pythons: frozenset[str] = EVERY_PYTHON


class Pin(NamedTuple):
    """One package of a lock."""

    name: str
    version: str
    where: str = ""
    # Of the files that x86-64 Linux can use.
    hashes: tuple[str, ...] = ()
    # Set if it comes from a repository or a file, and not from an index.
    url: str = ""
    # Set if it is not the default index.
    index_url: str = ""
    pythons: frozenset[str] = EVERY_PYTHON
    # The Pythons for which it has a wheel.
    wheels: frozenset[str] = EVERY_PYTHON
    has_source: bool = False


class TorchIndex(NamedTuple):
    """One of PyTorch's own indexes, each of which holds one variant."""

    # Such as cu126 or cpu.
    variant: str
    where: str
    # Whether torch may come from nowhere else.
    is_only: bool


class Local(NamedTuple):
    """A part of the user's own source, which is installed once it has been copied to the machine."""

    path: Path
    # "package" is built and installed, "folder" is only put on the import path, and "mix" gets its Hex packages.
    kind: str


class Note(NamedTuple):
    message: str
    fix: str = ""


@dataclass(frozen=True)
class Dependencies:
    # The names of the files that were read.
    files: tuple[str, ...] = ()
    needs: tuple[Need, ...] = ()
    constraints: tuple[Need, ...] = ()
    overrides: tuple[Need, ...] = ()
    # The project's own lock. If there is one, it replaces `needs` as the list of what to install.
    pins: tuple[Pin, ...] = ()
    # Arguments for `uv pip`, such as further indexes.
    options: tuple[str, ...] = ()
    torch_indexes: tuple[TorchIndex, ...] = ()
    # Limits on the version of Python, and a version that is only preferred.
    python: tuple[Need, ...] = ()
    preferred_python: tuple[str, ...] = ()
    # Their texts are conda's match specs.
    conda: tuple[Need, ...] = ()
    channels: tuple[str, ...] = ()
    mix: tuple[Need, ...] = ()
    local: tuple[Local, ...] = ()
    notes: tuple[Note, ...] = ()

    def __add__(self, other: "Dependencies") -> "Dependencies":
        names = [field.name for field in fields(self)]
        return Dependencies(*(tuple(dict.fromkeys(getattr(self, name) + getattr(other, name))) for name in names))

    @property
    def is_plain_list(self) -> bool:
        return self == Dependencies(self.files, self.needs) and not any(need.url for need in self.needs)

    @property
    def has_python(self) -> bool:
        return bool(self.needs or self.pins or self.conda or any(one.kind != "mix" for one in self.local))
