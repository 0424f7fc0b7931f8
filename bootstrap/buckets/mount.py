"""One mounted bucket, and where the machine keeps what belongs to it."""

from __future__ import annotations

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

# These hold keys. No baked image keeps this folder.
SETTINGS = Path("/opt/gpurig/secrets/buckets")
DATA = Path("/data")
CACHES = DATA / ".gpurig/buckets"
RUNTIME = Path("/run/gpurig-buckets")
FUSE, GUARD = "fuse.rclone", "guard"
# The mount that keeps a folder read-only beneath its bucket is known by these.
GUARD_OPTIONS = ("ro", "nosuid", "nodev", "noexec", "nodiratime")


class BucketError(Exception):
    """One line for the user: what is wrong, and the remedy."""


@dataclass(frozen=True)
class Mount:
    folder: str
    scheme: str
    name: str
    prefix: str
    writable: bool
    # sandbox, identity, key or anonymous.
    access: str
    uid: int = 0
    gid: int = 0
    has_data_disk: bool = False
    region: str = ""
    # The stack's variables that hold a key or choose the service.
    variables: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.name}/{self.prefix}".rstrip("/")

    @property
    def endpoint(self) -> str:
        return self.variables.get("AWS_ENDPOINT_URL_S3") or self.variables.get("AWS_ENDPOINT_URL", "")

    @property
    def id(self) -> str:
        """Returns a name that changes with the destination, so that no cache ever uploads into another bucket."""
        place = json.dumps([self.folder, self.url, self.endpoint, self.writable])
        # It is part of a socket's path, which must be short.
        name = re.sub(r"\W", "-", Path(self.folder).name)[:30].strip("-") or "folder"
        return f"{name}-{hashlib.sha256(place.encode()).hexdigest()[:12]}"

    @property
    def unit(self) -> str:
        return f"gpurig-bucket-{self.id}.service"

    @property
    def settings_file(self) -> Path:
        return SETTINGS / f"{self.id}.json"

    @property
    def cache(self) -> Path:
        return CACHES / self.id

    @property
    def runtime(self) -> Path:
        return RUNTIME / self.id

    @property
    def log(self) -> Path:
        return self.runtime / "rclone.log"

    @property
    def logs(self) -> str:
        """Returns where to look for the reason that the mount does not start."""
        return f"`journalctl -u {self.unit}` and `sudo tail {self.log}`"

    def error(self, message: str) -> BucketError:
        return BucketError(f"buckets.{self.folder}: {message}")

    def save(self) -> None:
        SETTINGS.parent.mkdir(exist_ok=True)
        write_private(self.settings_file, json.dumps(asdict(self)))

    def forget(self) -> None:
        self.settings_file.unlink()


def saved() -> list[Mount]:
    return [Mount(**json.loads(file.read_bytes())) for file in sorted(SETTINGS.glob("*.json"))]


def write_private(path: Path, text: str) -> None:
    """Replaces the file with one that only root can read, and that is on the disk when this returns."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        draft.replace(path)
        os.fsync(file.fileno())


def mounted_at(folder: str) -> list[str]:
    """Returns the type of each mount at the folder, or GUARD, the visible one last. It never touches a dead mount."""
    rows = (line.split() for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    found = ((row[row.index("-") + 1], set(row[5].split(","))) for row in rows if row[4] == folder)
    return [GUARD if options.issuperset(GUARD_OPTIONS) else kind for kind, options in found]


def say(line: str) -> None:
    """Tells the person who watches the running step, or else the journal."""
    if work := os.environ.get("WORK"):
        with Path(work, "progress").open("a", encoding="utf-8") as progress:
            print(line, file=progress)
    else:
        print(line, flush=True)


def counted(number: int) -> str:
    return f"{number} file{'s' * (number != 1)}"
