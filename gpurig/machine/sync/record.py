"""Records each file's content at the last sync, which shows on which side the file was edited since."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gpurig.base import paths
from gpurig.base.files import replace_file

FORMAT = 1


class Synced(NamedTuple):
    content: str
    # The local file's stamp when it had that content. While the stamp matches, neither side is read again.
    stamp: str | None = None


class Record:
    """The sync record of one pair of folders. File names are relative to those folders."""

    def __init__(self, machine: str, local: Path, remote: str) -> None:
        # Strip the paths' common ending, so that syncing a subfolder or one file finds the same record.
        here, there, self._prefix = local, PurePosixPath(remote), ""
        while here.name and here.name == there.name:
            here, there, self._prefix = here.parent, there.parent, f"{here.name}/{self._prefix}"
        key = hashlib.sha256(json.dumps([machine, str(here), str(there)]).encode()).hexdigest()[:32]
        self._file = paths.home() / "sync" / f"{key}.json"
        self._files = self._read()

    @property
    def is_whole(self) -> bool:
        """Returns whether the folder itself has been copied to the machine, and not only a file or folder in it."""
        return bool(self.get("").content)

    def note_whole(self) -> None:
        if not self.is_whole:
            self.update({"": Synced("folder")})

    def get(self, name: str) -> Synced:
        return self._files.get(self._prefix + name, Synced(""))

    def update(self, changes: Mapping[str, Synced | None]) -> None:
        """Saves the changes. A value of None removes that file's entry."""
        if not changes:
            return
        # Another sync may have written meanwhile.
        merged = self._read() | {self._prefix + name: synced for name, synced in changes.items()}
        self._files = {name: synced for name, synced in merged.items() if synced}
        self._file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self._file, json.dumps({"format": FORMAT, "files": self._files}).encode())

    def _read(self) -> dict[str, Synced]:
        """Returns the stored entries. A damaged record counts as empty, so no file that differs is replaced."""
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads(self._file.read_bytes())
            if stored["format"] == FORMAT:
                return {name: Synced(*entry) for name, entry in stored["files"].items()}
        return {}
