"""The user's own ~/.ssh/config: which names it uses, and the one line that gpurig adds to it."""

import codecs
import errno
import glob
import os
import re
import shlex
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from gpurig.base.files import replace_file
from gpurig.base.problems import refuse


def path() -> Path:
    return Path.home() / ".ssh" / "config"


def _directives(file: Path) -> Iterator[tuple[str, list[str]]]:
    try:
        text = file.read_bytes().decode("utf-8-sig", errors="replace")
    except OSError:
        return
    for keyword, rest in re.findall(r"^[ \t]*(host|match|include)[ \t=]+(.*)", text, re.IGNORECASE | re.MULTILINE):
        try:
            yield keyword.upper(), shlex.split(re.split(r"(?<=\s)#[^\"']*$", rest, maxsplit=1)[0])
        except ValueError:
            yield keyword.upper(), rest.split()


def _anchored(pattern: str) -> Path:
    return path().parent / os.path.expanduser(pattern)  # noqa: PTH111, which raises on an unknown ~user


def file_defining_host(name: str, start: Path, skipped: Path) -> Path | None:
    """Returns the config with a Host for `name` other than `Host *`, among `start` and its includes but `skipped`."""
    waiting, seen = [start], {skipped.resolve()}
    while waiting:
        if (file := waiting.pop()).resolve() in seen:
            continue
        seen.add(file.resolve())
        for keyword, words in _directives(file):
            if keyword == "INCLUDE":
                waiting += [Path(found) for word in words for found in glob.glob(str(_anchored(word)))]  # noqa: PTH207
            elif keyword == "HOST":
                matching = [word for word in words if word != "*" and fnmatchcase(name, word.removeprefix("!"))]
                if matching and not any(word.startswith("!") for word in matching):
                    return file
    return None


def include_line(pattern: Path) -> str:
    return f'Include "{pattern.as_posix()}"'


def includes(pattern: Path) -> bool:
    """Returns whether the config includes `pattern` for all hosts, not just below one Host or Match."""
    for_all = True
    for keyword, words in _directives(path()):
        if keyword != "INCLUDE":
            for_all = words in (["*"], ["all"])
        elif for_all and pattern in map(_anchored, words):
            return True
    return False


def add_include(pattern: Path) -> None:
    """Adds the Include line at the top. The rest of the file, its mode and any symlink to it are preserved."""
    path().parent.mkdir(mode=0o700, exist_ok=True)
    file = path().resolve()
    before, mode = (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) if file.exists() else (b"", 0o600)
    if b"\0" in before:
        raise refuse("bad-file", str(path()), "This file is UTF-16, which ssh cannot read.", "Save it as UTF-8.")
    if not mode & stat.S_IWUSR:
        raise PermissionError(errno.EACCES, "The file is read-only", str(path()))
    mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
    end = b"\r\n" if b"\r\n" in before else b"\n"
    owner = (file if file.exists() else file.parent).stat()
    replace_file(file, mark + os.fsencode(include_line(pattern)) + end + before.removeprefix(mark), mode)
    # The sandbox is often run under sudo, and the file must not become root's.
    if file.stat().st_uid != owner.st_uid:
        os.chown(file, owner.st_uid, owner.st_gid)
