"""Has Pulumi decrypt a stack file's secrets for use outside that stack: by a guest, a bake's helper or a lock."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gpurig import pulumi_cli
from gpurig.base.names import project_of
from gpurig.base.problems import Code, refuse
from gpurig.base.secret import MARK, Secret, encrypted_in, is_secure, leaves, marker_of, with_leaves
from gpurig.config.stackfile import StackFile
from gpurig.state.local_state import offline_environment

# Passes the stack's encrypted secrets to a program that has a passphrase of its own.
VARIABLE = "GPURIG_ENCRYPTED"
PROVIDER_KEYS = ("encryptionsalt", "secretsprovider", "encryptedkey")


class Encrypted(NamedTuple):
    pulumi: str
    project: str
    stack: str
    # The stack file's keys that describe its secrets provider.
    provider: dict[str, str]
    # The ciphertexts, by marker.
    values: dict[str, str]
    # The user's own PULUMI_ variables.
    settings: dict[str, str]

    @classmethod
    def of(cls, file: StackFile) -> "Encrypted | None":
        if not (values := {marker_of(place): text for place, text in encrypted_in(file.config).items()}):
            return None
        provider = {key: str(file.document[key]) for key in PROVIDER_KEYS if key in file.document}
        settings = {name: value for name, value in os.environ.items() if name.startswith("PULUMI_")}
        pulumi, project = pulumi_cli.in_use() or "pulumi", project_of(file.name) or "gpurig"
        return cls(pulumi, project, str(file.name), provider, values, settings)

    def decrypted(self) -> dict[str, str]:
        """Returns the plain texts, by marker."""
        keys = {marker: f"gpurig:secret{number}" for number, marker in enumerate(self.values)}
        document = self.provider | {"config": {key: {"secure": self.values[marker]} for marker, key in keys.items()}}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PULUMI_")}
        environment |= self.settings | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
        with tempfile.TemporaryDirectory(prefix="gpurig-") as name:
            folder = Path(name)
            for file, content in (("", {"name": self.project, "runtime": "python"}), (f".{self.stack}", document)):
                (folder / f"Pulumi{file}.yaml").write_text(yaml.safe_dump(content), encoding="utf-8")
            # A passphrase is enough by itself, so the user's backend is left alone.
            if "encryptionsalt" in self.provider:
                environment |= offline_environment(folder) | {"PULUMI_BACKEND_URL": folder.as_uri()}
                self._run(folder, environment, "stack", "init")
            shown = json.loads(self._run(folder, environment, "config", "--show-secrets", "--json"))
        return {marker: shown[key]["value"] for marker, key in keys.items()}

    def _run(self, folder: Path, environment: dict[str, str], *arguments: str) -> str:
        command = [self.pulumi, *arguments, "--non-interactive", "--stack", self.stack]
        code: Code = "credentials"
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
            )
            if done.returncode == 0:
                return done.stdout
            cause = " ".join(done.stderr.rpartition("error: ")[2].split())
        except OSError as error:
            code, cause = "missing-tool", f"Pulumi does not start: {error.strerror}"
        fix = "Set PULUMI_CONFIG_PASSPHRASE to the stack's passphrase." if "encryptionsalt" in self.provider else ""
        fix = fix or f"Log in to the backend in which `pulumi config --stack {self.stack}` shows it."
        key = next(iter(self.values)).removeprefix(MARK).removesuffix("]")
        raise refuse(code, key, f"This secret could not be decrypted: {cause.rstrip('.')}.", fix)


def secrets_environment(file: StackFile) -> dict[str, str]:
    """Returns the environment variable that passes the file's encrypted secrets to a program."""
    encrypted = Encrypted.of(file)
    return {VARIABLE: json.dumps(encrypted) if encrypted else ""}


def with_decrypted(config: Mapping[str, Any], encrypted: Encrypted | None = None) -> dict[str, Any]:
    """Returns the config with its markers and `secure:` values decrypted. The secrets default to those in VARIABLE."""
    if encrypted is None and (passed := os.environ.get(VARIABLE)):
        encrypted = Encrypted(*json.loads(passed))
    known = encrypted.values if encrypted else {}
    hidden = (place for place, value in leaves(config) if is_secure(value) or value == marker_of(place))
    places = [place for place in hidden if marker_of(place) in known]
    texts = encrypted.decrypted() if encrypted and places else {}
    return dict(with_leaves(config, {place: Secret(texts[marker_of(place)]) for place in places}))
