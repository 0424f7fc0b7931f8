"""The folder on this computer, and what git knows about it."""

import contextlib
import hashlib
import os
import shutil
import stat
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpurig.machine.sync import private
from gpurig.machine.sync.choose import Listing, Repository
from gpurig.machine.sync.ignore import Parts, Rules, is_ignored, parse_file
from gpurig.machine.sync.verdict import UNKNOWN, link_to

# The coarsest timestamp resolution of any file system.
_TICK_SECONDS = 2


@dataclass(frozen=True)
class LocalFolder:
    path: Path

    def list(self, folders: Sequence[Parts]) -> list[Listing]:
        return [_listing(self.path.joinpath(*folder)) if self.path.exists() else Listing() for folder in folders]

    def contents(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the digest of each file that exists."""
        return {name: _digest(self.path / name) for name in names if os.path.lexists(self.path / name)}

    def stamps(self, names: Sequence[str]) -> dict[str, str]:
        """Returns stamps that change with every write. A just-written file gets none: its next write might not show."""
        stamps, settled = {}, time.time() - _TICK_SECONDS
        for name in names:
            with contextlib.suppress(OSError):
                if (found := os.lstat(f"{self.path}/{name}")).st_ctime < settled:
                    stamps[name] = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        return stamps

    def attributes(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the size, mode and time of each plain file, and the mode and time of each folder."""
        listed = {}
        for name in names:
            with contextlib.suppress(OSError):
                found = os.lstat(f"{self.path}/{name}")
                if (is_folder := stat.S_ISDIR(found.st_mode)) or stat.S_ISREG(found.st_mode):
                    size = "folder" if is_folder else found.st_size
                    listed[name] = f"{size},{stat.S_IMODE(found.st_mode):o},{found[stat.ST_MTIME]}"
        return listed

    def delete(self, files: Sequence[Parts], folders: Sequence[Parts]) -> None:
        for file in files:
            self.path.joinpath(*file).unlink(missing_ok=True)
        for folder in folders:
            # A folder that holds ignored files stays.
            with contextlib.suppress(OSError):
                self.path.joinpath(*folder).rmdir()

    def repository(self) -> Repository:
        """Returns the enclosing repository's rules; none if they ignore this whole folder, which the user asked for."""
        top = next((folder for folder in (self.path, *self.path.parents) if (folder / ".git").exists()), None)
        if top is None:
            return Repository()
        prefix, rules = self.path.relative_to(top).parts, _excludes(top)
        for depth in range(len(prefix)):
            rules += _rules_in(top.joinpath(*prefix[:depth], ".gitignore"), depth)
            if is_ignored(rules, prefix[: depth + 1], is_folder=True):
                return Repository()
        listed = _git(self.path, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split("\0")
        files = [tuple(name.split("/")) for name in listed if name]
        return Repository(prefix, rules, frozenset(file[: end + 1] for file in files for end in range(len(file))))


def _listing(folder: Path) -> Listing:
    with os.scandir(folder) as found:
        # A socket or a pipe cannot be copied.
        entries = {
            entry.name: entry.is_dir(follow_symlinks=False)
            for entry in found
            if entry.is_symlink() or entry.is_dir() or entry.is_file()
        }
    keys = {name for name, is_folder in entries.items() if not is_folder and _is_key(folder / name)}
    return Listing(entries, _content(folder / ".gitignore"), keys)


def _is_key(file: Path) -> bool:
    if file.suffix not in private.KEY_SUFFIXES:
        return False
    with contextlib.suppress(OSError):
        found = file.lstat()
        is_small = stat.S_ISREG(found.st_mode) and found.st_size <= private.LARGEST_KEY_BYTES
        return is_small and private.is_key(file.read_bytes())
    return False


def _digest(file: Path) -> str:
    with contextlib.suppress(OSError):
        if file.is_symlink():
            return link_to(os.readlink(file))  # noqa: PTH115, which would tidy the target
        if file.is_file():
            with file.open("rb") as opened:
                return hashlib.file_digest(opened, "sha256").hexdigest()
    return UNKNOWN


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _rules_in(file: Path, depth: int) -> Rules:
    return parse_file(_content(file), depth, str(file))


def _excludes(top: Path) -> Rules:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git" / "ignore"
    user_excludes = _git(top, "config", "--path", "core.excludesFile") or usual
    repository_excludes = _git(top, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
    return _rules_in(top / user_excludes, 0) + _rules_in(top / repository_excludes, 0)


def _git(folder: Path, *arguments: str) -> str:
    """Returns git's output, or an empty string if git is missing or fails."""
    if not shutil.which("git"):
        return ""
    done = subprocess.run(["git", "-C", folder, *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return os.fsdecode(done.stdout).removesuffix("\n") if done.returncode == 0 else ""
