"""A cloud account, as provider settings name it, and this computer's note of those that a project has deployed to."""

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
    # No real client may be asked about one.
    is_stand_in: bool = False
    # A rehearsal's own cloud.
    folder: Path | None = None
    # Where this computer noted it, if nothing else names it.
    note: Path | None = None
    # A stack file was used, but leaves the account to this shell, and is not known to have been deployed.
    is_guess: bool = False

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for the same account, as far as can be told without asking."""
        return (self.cloud, self.is_stand_in, self.folder, *providers()[self.cloud].account_identity(self.settings))

    @property
    def title(self) -> str:
        return providers()[self.cloud].account_title(self.settings)


class _Note(BaseModel):
    format: Literal[1] = 1
    cloud: str
    settings: dict[str, str]
    is_stand_in: bool


def note(project: str, account: Account) -> None:
    """`pulumi stack rm` deletes the state and the stack file, and nothing else would tell where the kept disk is."""
    settings = providers()[account.cloud].settings_to_note(account.settings)
    kept = account._replace(settings=settings)
    path = _folder(project) / f"{hashlib.sha256(repr(kept.key).encode()).hexdigest()[:16]}.json"
    written = {"format": 1, "cloud": kept.cloud, "settings": settings, "is_stand_in": kept.is_stand_in}
    # A deployment must not fail for want of a home folder.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        replace_file(path, json.dumps(written, indent=1).encode())


def noted(project: str) -> tuple[list[Account], list[Problem]]:
    accounts, problems = [], []
    for path in sorted(_folder(project).glob("*.json")):
        try:
            read = _Note.model_validate_json(path.read_bytes())
            accounts.append(Account(providers()[read.cloud].name, read.settings, read.is_stand_in, note=path))
        except (OSError, ValidationError, KeyError):
            message = "This note of an account is damaged, or from a newer gpurig, so that account may not be listed."
            problems.append(Problem("warning", str(path), message, "Use the gpurig that wrote it, or delete it."))
    return accounts, problems


def _folder(project: str) -> Path:
    return paths.home() / "accounts" / hashlib.sha256(project.encode()).hexdigest()[:16]
