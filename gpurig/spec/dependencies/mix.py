"""Reads the version of EXLA from a Mix project. mix.exs and mix.lock are Elixir code, so they are matched, not run."""

import re
from pathlib import Path

from gpurig.spec.dependencies import Dependencies, Local, Need
from gpurig.spec.dependencies.reading import Reader, place_of

_LOCKED = r'"?exla"? *(?::|=>) *\{ *:hex, *:exla, *"(\d+\.\d+\.\d+)'
_WANTED = r'(?m)^[^#\n]*?(\{ *:exla, *(?:"(~>|==|>=)? *(\d+(?:\.\d+){1,2}))?)'


def read_mix(reader: Reader, folder: Path) -> Dependencies:
    paths = [path for path in (folder / "mix.lock", folder / "mix.exs") if path.is_file()]
    found = Dependencies(files=tuple(map(reader.name, paths)), local=(Local(folder.resolve(), "mix"),))
    for path in paths:
        name, text = reader.name(path), reader.text(path)
        if path.suffix == ".lock" and (locked := re.search(_LOCKED, text)):
            need = Need(f"exla {locked[1]}", "exla", place_of(locked[0], text, name), f"=={locked[1]}")
        elif path.suffix == ".exs" and ":exla" in text and (wanted := re.search(_WANTED, text)):
            # Elixir's ~> is Python's ~=.
            specifier = f"{(wanted[2] or '==').replace('~>', '~=')}{wanted[3]}" if wanted[3] else ""
            need = Need(f"exla {specifier}".strip(), "exla", place_of(wanted[1], text, name), specifier)
        else:
            continue
        return found + Dependencies(mix=(need,))
    return found
