"""What each file held when it was last the same here and on a machine. That tells on which side it was edited."""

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
    # The local file's, while it had that content. It spares reading both sides again.
    stamp: str | None = None


class Record:
    """Names are relative to the two folders."""

    def __init__(self, machine: str, local: Path, remote: str) -> None:
        # Without the names in which both end, so that syncing a subfolder or one file finds the same record.
        here, there, self._prefix = local, PurePosixPath(remote), ""
        while here.name and here.name == there.name:
            here, there, self._prefix = here.parent, there.parent, f"{here.name}/{self._prefix}"
        key = hashlib.sha256(json.dumps([machine, str(here), str(there)]).encode()).hexdigest()[:32]
        self._file = paths.home() / "sync" / f"{key}.json"
        self._files = self._read()

    def get(self, name: str) -> Synced:
        return self._files.get(self._prefix + name, Synced(""))

    def update(self, changes: Mapping[str, Synced | None]) -> None:
        """None forgets a file."""
        if not changes:
            return
        # Another sync may have written meanwhile.
        merged = self._read() | {self._prefix + name: synced for name, synced in changes.items()}
        self._files = {name: synced for name, synced in merged.items() if synced}
        self._file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self._file, json.dumps({"format": FORMAT, "files": self._files}).encode())

    def _read(self) -> dict[str, Synced]:
        """A damaged record counts as none, which is safe: nothing that differs is then replaced."""
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads(self._file.read_bytes())
            if stored["format"] == FORMAT:
                return {name: Synced(*entry) for name, entry in stored["files"].items()}
        return {}
