"""A service's folder, which only the login user can read: its settings, its state and its log."""

import contextlib
import json
import os
import pwd
import re
from pathlib import Path
from typing import IO, Any, Dict, List, Optional

from ..jobs.records import is_locked

# Beside the services' folders. It is no input of a step, since each person's copy may have another name.
PROJECT_NAME = ".project"
# The supervisor's first words in the log at each start.
STARTING = "starting"
LOG_BYTES = 5_000_000
_STATE_BYTES = 4000


def home() -> Path:
    return Path(pwd.getpwuid(os.getuid()).pw_dir)


class Service:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.name
        self.settings: Dict[str, Any] = json.loads((folder / "settings.json").read_bytes().decode())
        self.unit = (folder / "unit").read_text().strip()
        self.port: int = self.settings["port"]
        self.log, self.older_log = folder / "log", folder / "log.1"
        self.state_file, self.lock = folder / "state.json", folder / "lock"

    def project_folder(self) -> Optional[Path]:
        """Returns the folder that `gpurig sync` fills, if it is there. Jobs run in the same one."""
        try:
            name = os.fsdecode((self.folder.parent / PROJECT_NAME).read_bytes())
        except FileNotFoundError:
            return None
        places = [Path("/data"), home()] if os.path.ismount("/data") else [home(), Path("/data")]
        places = [home()] if self.settings["is_host"] else places
        return next((place / name for place in places if (place / name).is_dir()), None)

    def working_folder(self) -> Path:
        asked: str = self.settings["workdir"] or "."
        if asked.partition("/")[0] == "~":
            return home() / asked[1:].lstrip("/")
        return (self.project_folder() or home()) / asked

    def lacking_source(self) -> List[str]:
        """Returns the parts of the user's source that it needs and the machine lacks. "." is the whole project."""
        project, folder, noted = self.project_folder(), self.working_folder(), self.folder / "environment"
        # install-local.sh leaves these notes, and an environment that was made anew has none.
        if noted.exists() and not any(Path(noted.read_text().strip()).glob(".gpurig-local-*")):
            return ["."]
        if project:
            return []
        if self.settings["needs_project"]:
            return ["."]
        if not folder.is_dir():
            return [self.settings["workdir"]]
        return [script for script in self.settings["scripts"] if not (folder / script).exists()]

    def note(self, state: str, cause: str = "") -> None:
        """Writes the state in place and at one length, so that it also works once a download has filled the disk."""
        text = json.dumps({"state": state, "cause": cause[:300]}).ljust(_STATE_BYTES)
        with contextlib.suppress(OSError), _private(self.state_file) as file:
            file.write(text.encode())

    def noted(self) -> Dict[str, str]:
        """Returns the state, with its cause: starting, restarting, healthy, failed or stopped."""
        try:
            found: Dict[str, str] = json.loads(self.state_file.read_text())
        except (FileNotFoundError, ValueError):
            found = {"state": "stopped", "cause": ""}
        return found if found["state"] == "failed" or is_locked(self.lock) else {"state": "stopped", "cause": ""}

    def write_log(self, data: bytes) -> None:
        """Adds to the log. A full disk costs output, but not the service."""
        with contextlib.suppress(OSError):
            with _private(self.log, os.O_APPEND) as log:
                log.write(data)
                log.flush()
                is_full = log.tell() >= LOG_BYTES
            if is_full:
                self.log.replace(self.older_log)

    def last_lines(self, count: int, cause: str = "") -> List[str]:
        """Returns the last lines of the latest start whose log names the cause, or else of the latest start."""
        text = (read(self.older_log)[-100_000:] + read(self.log)[-100_000:]).decode("utf-8", "replace")
        starts = re.split(rf"gpurig: \S+ \S+ {STARTING}\n", text)[::-1]
        chosen = next((one for one in starts if cause in one), starts[0])
        return [line for line in chosen.splitlines() if line.strip()][-count:]


def _private(path: Path, flags: int = 0) -> IO[bytes]:
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600), "wb")


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
