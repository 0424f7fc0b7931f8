"""Tells, without running Pulumi, whether a stack's name still leads to the same state."""

import json
import os
from contextlib import suppress
from pathlib import Path

from gpurig.plan.payload import digest
from gpurig.state.stripped import stripped
from gpurig.state.target import Kind, Target

# These choose the backend, or the account in which a bucket's name is looked up.
_VARIABLES = ("PULUMI_", "AWS_PROFILE", "AWS_ENDPOINT_URL", "AZURE_STORAGE_ACCOUNT", "STORAGE_EMULATOR_HOST")
# Its hash would help to guess it, so it only counts whether it is set.
_PASSPHRASE = "PULUMI_CONFIG_PASSPHRASE"


def source_of(target: Target) -> str:
    """Returns a hash of the project, the stack and the backend. Where the state is a file, it covers its version."""
    if target.component:
        return digest(stripped(target.component.state).deployment)
    project = target.file.project
    stack = [str(project.resolve()), target.name, _content(project / "Pulumi.yaml")]
    if target.kind != Kind.BACKEND:
        return digest([stack, _versions(target.folder / "state", target), _content(target.folder / "secrets.json")])
    variables = {name: name == _PASSPHRASE or text for name, text in os.environ.items() if name.startswith(_VARIABLES)}
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    settings = Path(os.environ.get("PULUMI_CREDENTIALS_PATH") or home)
    url, token = _login(settings / "credentials.json")
    path = url.removeprefix("file://").partition("?")[0]
    versions = _versions(project / os.path.expanduser(path), target) if url.startswith("file://") else []  # noqa: PTH111
    # config.json has the default organization.
    return digest([stack, variables, url, token, _content(settings / "config.json"), versions])


def _login(credentials: Path) -> tuple[str, object]:
    """Returns the backend's address and token. Pulumi rewrites the rest of the file as it goes."""
    url = os.environ.get("PULUMI_BACKEND_URL", "")
    with suppress(OSError, ValueError, AttributeError):
        stored = json.loads(credentials.read_bytes())
        url = url or str(stored.get("current"))
        # A stack's own backend, in Pulumi.yaml, may be any of these.
        return url, {name: token for name, token in stored.get("accessTokens", {}).items() if token}
    return url, {}


def _versions(backend: Path, target: Target) -> list[tuple[int, int, int]]:
    stacks = backend / ".pulumi" / "stacks"
    versions = []
    for folder in (stacks, stacks / target.project_name):
        for ending in ("json", "json.gz"):
            with suppress(OSError):
                found = (folder / f"{target.name}.{ending}").stat()
                versions.append((found.st_ino, found.st_size, found.st_mtime_ns))
    return versions


def _content(path: Path) -> str | None:
    with suppress(OSError):
        return path.read_bytes().hex()
    return None
