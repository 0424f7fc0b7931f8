"""Identifies a cloud account by its provider settings, and records the accounts that a project has deployed to."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from gpurig.base import paths
from gpurig.base.files import replace_file
from gpurig.base.problems import Problem
from gpurig.clouds import providers
from gpurig.clouds.api_calls import Settings


class Account(NamedTuple):
    cloud: str
    settings: Settings
    # A real client must never be asked about a stand-in.
    is_stand_in: bool = False
    # The folder that holds a rehearsal's stand-in cloud.
    folder: Path | None = None
    # This computer's record of the account, if nothing else names the account.
    note: Path | None = None
    # Comes from a stack file that leaves the account to this shell, and is not known to have been deployed.
    is_guess: bool = False

    @property
    def key(self) -> tuple[object, ...]:
        """Returns values that are equal for the same account, as far as can be told offline."""
        return (self.cloud, self.is_stand_in, self.folder, *providers()[self.cloud].account_identity(self.settings))

    @property
    def title(self) -> str:
        return providers()[self.cloud].account_title(self.settings)


class _Note(BaseModel):
    format: Literal[1] = 1
    cloud: str
    settings: dict[str, str]
    is_stand_in: bool


def record_account(project: str, account: Account) -> None:
    """Records the account, so that a kept disk is found after `pulumi stack rm` deletes the state and stack file."""
    settings = providers()[account.cloud].settings_to_note(account.settings)
    kept = account._replace(settings=settings)
    path = _folder(project) / f"{hashlib.sha256(repr(kept.key).encode()).hexdigest()[:16]}.json"
    written = {"format": 1, "cloud": kept.cloud, "settings": settings, "is_stand_in": kept.is_stand_in}
    # A deployment must not fail because the home folder cannot be written.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        replace_file(path, json.dumps(written, indent=1).encode())


def recorded_accounts(project: str) -> tuple[list[Account], list[Problem]]:
    accounts, problems = [], []
    for path in sorted(_folder(project).glob("*.json")):
        try:
            read = _Note.model_validate_json(path.read_bytes())
            accounts.append(Account(providers()[read.cloud].name, read.settings, read.is_stand_in, note=path))
        except (OSError, ValidationError, KeyError):
            message = "This account record is damaged, or from a newer gpurig, so that account may not be listed."
            fix = "Use the gpurig that wrote it, or delete it."
            problems.append(Problem("warning", "stored-data", str(path), message, fix))
    return accounts, problems


def _folder(project: str) -> Path:
    return paths.home() / "accounts" / hashlib.sha256(project.encode()).hexdigest()[:16]
