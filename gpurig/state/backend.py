"""Asks the Pulumi CLI about a stack's backend. Needs no passphrase and takes no lock, so a running program can too."""

import hashlib
import json
import os
import secrets
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpurig.base.problems import Refused
from gpurig.state import State, pulumi_errors
from gpurig.state.ownership import Claim, Period

# In a file backend's .pulumi folder, since `file://~` is the same address on every laptop. This name must not change.
_ID_FILE = "gpurig-id"
# What every self-managed backend calls its organization.
SELF_MANAGED = "organization"
# A run that the program refuses creates the stack, and on AWS a provider.
_MADE_BY_ANY_RUN = 2


@dataclass(frozen=True)
class Backend:
    cli: str
    # The folder that holds the project's Pulumi.yaml.
    folder: Path
    environment: Mapping[str, str]
    project: str
    stack: str
    # None unless the caller knows it.
    organization: str | None = None

    @cached_property
    def owner(self) -> str:
        """Returns the deployment's identity, apart from the stack's name. The derivation must never change."""
        if self._state_folder:
            place = _id_in(self._state_folder)
        elif self.url.startswith(("http://", "https://")):
            place = self.organization or self._organization()
        else:
            place = bucket_of(self.url)
        return hashlib.sha256(f"{place}\n{self.project}".encode()).hexdigest()[:16]

    @cached_property
    def url(self) -> str:
        return str(self._variables.get("PULUMI_BACKEND_URL") or self._run("whoami", "--json")["url"])

    @property
    def _state_folder(self) -> Path | None:
        """Returns the folder of a file backend, or None for any other backend."""
        path = self.url.removeprefix("file://").partition("?")[0]
        return self.folder / Path(path).expanduser() if self.url.startswith("file://") else None

    def repair(self, error: str) -> bool:
        """Deletes the empty .attrs files that a kill can leave. Pulumi needs none. Returns whether to retry."""
        if not (pulumi_errors.checkpoint_error(error) and self._state_folder):
            return False
        empty = [path for path in (self._state_folder / ".pulumi/stacks").rglob("*.attrs") if not path.stat().st_size]
        for path in empty:
            path.unlink(missing_ok=True)
        return bool(empty)

    def state(self, with_secrets: bool = False) -> State:
        """Returns the stack's state, which is empty if the backend has no such stack."""
        return self.state_if_any(with_secrets) or State({})

    def state_if_any(self, with_secrets: bool = False) -> State | None:
        exported = self._run_on_stack("export", *(["--show-secrets"] if with_secrets else []))
        return None if exported is None else State(exported.get("deployment") or {})

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """Returns the stack's updates, newest first. The history outlives `destroy`."""
        return list(self._run_on_stack("history", "--json", "--page-size", "0") or [])

    @property
    def stacks(self) -> list[dict[str, Any]]:
        """Returns all of the project's stacks."""
        return list(self._run("stack", "ls", "--json"))

    def claim(self, state: State) -> Claim:
        return Claim(self.owner, state.ids, lambda: making_periods(self.history))

    def _organization(self) -> str:
        """Returns the organization from the stack's console URL, which ends in organization/project/name."""
        listed = [one for one in self.stacks if one["name"].rpartition("/")[2] == self.stack]
        # If several match, the plain name means the stack that is listed without an organization.
        return str(min(listed, key=lambda one: len(one["name"]))["url"].split("/")[-3]) if listed else ""

    @property
    def _variables(self) -> dict[str, str]:
        return {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true", **self.environment}

    def _run_on_stack(self, *arguments: str) -> Any:
        name = f"{self.organization}/{self.project}/{self.stack}" if self.organization else self.stack
        return self._run("stack", *arguments, "--stack", name)

    def _run(self, *arguments: str) -> Any:
        command, environment = [self.cli, *arguments, "--non-interactive"], self._variables
        done = subprocess.run(
            command, cwd=self.folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
        )
        if done.returncode == 0:
            return json.loads(done.stdout)
        if "no stack named" in done.stderr:
            return None
        if self.repair(done.stderr):
            return self._run(*arguments)
        raise Refused(pulumi_errors.explain(f"stderr: {done.stderr}"))


def bucket_of(url: str) -> str:
    """Returns the URL without what teammates may spell differently: a login, a region or profile, a final slash."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.hostname}{parts.path.rstrip('/')}"


def has_made_something(update: dict[str, Any]) -> bool:
    created = (update.get("resourceChanges") or {}).get("create", 0)
    return update["kind"] == "update" and (update.get("result") == "succeeded" or created > _MADE_BY_ANY_RUN)


def making_periods(history: list[dict[str, Any]]) -> list[Period]:
    ended = [one for one in history if has_made_something(one) and one.get("endTime")]
    times = ((datetime.fromisoformat(one["startTime"]), datetime.fromisoformat(one["endTime"])) for one in ended)
    return [Period(start.timestamp(), end.timestamp()) for start, end in times]


def _id_in(backend: Path) -> str:
    path = backend / ".pulumi" / _ID_FILE
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        draft = path.with_name(f"{_ID_FILE}.{os.getpid()}")
        draft.write_text(secrets.token_hex(16), encoding="ascii")
        # Unlike a rename, a link does not overwrite an id that another run has just written.
        with suppress(FileExistsError):
            path.hardlink_to(draft)
        draft.unlink()
    return path.read_text(encoding="ascii").strip()
