"""The folder that holds a rehearsal's cloud: a JSON file per resource, guests for VMs, files for disks."""

import hashlib
import json
import random
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from pydantic import BaseModel, Field

from gpurig.config.defaults import GUEST_OS, GUEST_SUITES, guest_system
from gpurig.sandbox.guest import Guest, free_port
from gpurig.spec import Backend


class Settings(BaseModel):
    format: int = 1
    # A guest cannot have port 22, which this machine's own sshd may hold on every address.
    ssh_port: int = Field(default_factory=free_port)
    backend: Backend = "auto"


def loopback_address() -> str:
    return f"127.{random.randint(1, 254)}.{random.randint(0, 255)}.{random.randint(2, 254)}"


def stand_in_ami(parameter: str, release: str) -> str:
    """An instance is told only the id, so that of any but the default system ends in a mark of it."""
    system, digits = guest_system(parameter), _digest(release)[:17]
    return f"ami-{digits if system == GUEST_OS else digits[:9] + _digest(system)[:8]}"


def system_of_ami(ami: str) -> str:
    return next((system for system in GUEST_SUITES if ami.endswith(_digest(system)[:8])), GUEST_OS)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class StandInCloud:
    folder: Path

    def open(self, backend: Backend | None = None) -> Settings:
        """The settings, made on first use."""
        path = self.folder / "settings.json"
        settings = Settings.model_validate_json(path.read_text(encoding="utf-8")) if path.exists() else Settings()
        if backend or not path.exists():
            settings.backend = backend or settings.backend
            self.folder.mkdir(parents=True, exist_ok=True)
            path.write_text(settings.model_dump_json(), encoding="utf-8")
        return settings

    def of_profile(self, profile: str | None) -> Self:
        """Each AWS profile stands for an account of its own. A GCP id names its project, so those share a folder."""
        return replace(self, folder=self.folder / f"profile-{quote(profile, safe='')}") if profile else self

    def get(self, resource_id: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads(self._path(resource_id, ".json").read_text(encoding="utf-8")))
        except FileNotFoundError:  # also of one that another thread has just removed
            return None

    def put(self, resource_id: str, record: dict[str, Any]) -> None:
        draft = self._path(resource_id, ".new")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(record | {"id": resource_id}, indent=2), encoding="utf-8")
        draft.replace(self._path(resource_id, ".json"))

    def remove(self, resource_id: str) -> None:
        self.guest(resource_id).remove()
        for suffix in (".img", ".json"):
            self._path(resource_id, suffix).unlink(missing_ok=True)

    def clouds(self) -> set[str]:
        """Returns the names of the clouds that it holds resources of."""
        return {"gcp" if one.startswith(("projects/", "users/")) else "aws" for one in self.ids()}

    def ids(self, kind: str = "") -> list[str]:
        names = (path.stem.replace("+", "/") for path in (self.folder / "resources").glob("*.json"))
        return sorted(name for name in names if f"/{kind}" in name)

    def guest(self, resource_id: str) -> Guest:
        return Guest(self._path(resource_id, ".guest"))

    def disk_file(self, resource_id: str) -> Path:
        return self._path(resource_id, ".img")

    def copy_disk(self, source_id: str, copy_id: str) -> None:
        """Snapshots are files too. Python's own copy would write out the holes."""
        subprocess.run(["cp", "--sparse=always", self.disk_file(source_id), self.disk_file(copy_id)], check=True)

    def _path(self, resource_id: str, suffix: str) -> Path:
        return self.folder / "resources" / (resource_id.replace("/", "+") + suffix)
