"""Packs a Docker build context, so that the same files give the same bytes on any computer."""

import base64
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator, ValidationInfo

from gpurig.spec.dockerignore import Rule, is_ignored, rules_of
from gpurig.spec.files import MAX_BYTES, folders_of, locate
from gpurig.spec.values import TEXT, Invalid

MAX_ENTRIES = 1000
_IGNORE_IT = "List it in the folder's .dockerignore."


class Packed(NamedTuple):
    entries: int
    # A tar file in base64. It is not compressed, since zlib's output differs between machines.
    text: str


def _walk(folder: Path, prefix: str, rules: list[Rule]) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        name = prefix + path.name
        if path.name == ".git":
            continue
        if not (ignored := is_ignored(name, rules)):
            yield name, path
        reincluded = any(rule.keeps and (rule.start.startswith(name) or name.startswith(rule.start)) for rule in rules)
        if path.is_dir() and not path.is_symlink() and (reincluded or not ignored):
            yield from _walk(path, f"{name}/", rules)


def _contents(name: str, path: Path, bytes_left: int) -> bytes:
    if not path.is_file():
        raise Invalid(f"{name} is not a plain file.", _IGNORE_IT, "bad-file")
    if path.stat().st_size > bytes_left:
        raise Invalid(f"With {name} the folder is over 1 MB.", f"{_IGNORE_IT} Keep large files on /data.", "too-large")
    data = path.read_bytes()
    if path.name == ".env" or re.search(rb"-----BEGIN [A-Z ]*PRIVATE KEY", data):
        raise Invalid(
            f"{name} looks like a secret, and the machine would keep a copy that is not private.",
            _IGNORE_IT,
            "insecure",
        )
    return data


def pack(folder: Path) -> Packed:
    import tarfile  # imported here, since most plans do not need it

    ignore = folder / ".dockerignore"
    rules = rules_of(ignore.read_text(encoding="utf-8-sig", errors="replace") if ignore.is_file() else "")
    packed, bytes_left, entries = io.BytesIO(), MAX_BYTES, 0
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for entries, (name, path) in enumerate(_walk(folder, "", rules), 1):
            if entries > MAX_ENTRIES:
                raise Invalid(f"With {name} the folder has over {MAX_ENTRIES} entries.", _IGNORE_IT, "too-large")
            entry, data = tarfile.TarInfo(name), b""
            if path.is_symlink():
                entry.type, entry.linkname = tarfile.SYMTYPE, path.readlink().as_posix()
            elif path.is_dir():
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            else:
                data = _contents(name, path, bytes_left)
                # Windows has no execute bit, so a shebang counts too.
                entry.mode = 0o755 if path.stat().st_mode & 0o100 or data.startswith(b"#!") else 0o644
                entry.size, bytes_left = len(data), bytes_left - len(data)
            archive.addfile(entry, io.BytesIO(data))
    return Packed(entries, base64.encodebytes(packed.getvalue()).decode())


def _context(value: Any, info: ValidationInfo) -> Packed:
    folder = locate(value, folders_of(info))
    if not folder.is_dir():
        raise Invalid(f"{value} is not a folder.", "Fix the path.")
    try:
        return pack(folder)
    except OSError as error:
        raise Invalid(f"Cannot read {error.filename}: {error.strerror}.", _IGNORE_IT, "bad-file") from None


Context = Annotated[Packed, PlainValidator(_context), TEXT]
