"""Has Pulumi decrypt a stack file's secrets, for what does not run in that stack: a guest, a bake's helper, a lock."""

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
from gpurig.base.problems import refuse
from gpurig.base.secret import MARK, Secret, encrypted_in, is_secure, leaves, marker_of, with_leaves
from gpurig.config.stackfile import StackFile
from gpurig.state.local_state import offline

# How a program that has a passphrase of its own learns of the stack's secrets.
VARIABLE = "GPURIG_ENCRYPTED"
PROVIDER_KEYS = ("encryptionsalt", "secretsprovider", "encryptedkey")


class Encrypted(NamedTuple):
    pulumi: str
    project: str
    stack: str
    # What the stack file says of its secrets provider.
    provider: dict[str, str]
    # By marker.
    values: dict[str, str]
    # The user's own PULUMI_ variables.
    settings: dict[str, str]

    @classmethod
    def of(cls, file: StackFile) -> "Encrypted | None":
        if not (values := {marker_of(place): text for place, text in encrypted_in(file.config).items()}):
            return None
        provider = {key: str(file.document[key]) for key in PROVIDER_KEYS if key in file.document}
        settings = {name: value for name, value in os.environ.items() if name.startswith("PULUMI_")}
        return cls(
            pulumi_cli.in_use() or "pulumi",
            project_of(file.name) or "gpurig",
            str(file.name),
            provider,
            values,
            settings,
        )

    def decrypted(self) -> dict[str, str]:
        """By marker."""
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
                environment |= offline(folder) | {"PULUMI_BACKEND_URL": folder.as_uri()}
                self._ask(folder, environment, "stack", "init")
            shown = json.loads(self._ask(folder, environment, "config", "--show-secrets", "--json"))
        return {marker: shown[key]["value"] for marker, key in keys.items()}

    def _ask(self, folder: Path, environment: dict[str, str], *question: str) -> str:
        command = [self.pulumi, *question, "--non-interactive", "--stack", self.stack]
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
            )
            if done.returncode == 0:
                return done.stdout
            cause = " ".join(done.stderr.rpartition("error: ")[2].split())
        except OSError as error:
            cause = f"Pulumi does not start: {error.strerror}"
        fix = "Set PULUMI_CONFIG_PASSPHRASE to the stack's." if "encryptionsalt" in self.provider else ""
        fix = fix or f"Log in to the backend in which `pulumi config --stack {self.stack}` shows it."
        key = next(iter(self.values)).removeprefix(MARK).removesuffix("]")
        raise refuse(key, f"This secret could not be decrypted: {cause.rstrip('.')}.", fix)


def passed_on(file: StackFile) -> dict[str, str]:
    """The variable for such a program."""
    encrypted = Encrypted.of(file)
    return {VARIABLE: json.dumps(encrypted) if encrypted else ""}


def with_decrypted(config: Mapping[str, Any], encrypted: Encrypted | None = None) -> dict[str, Any]:
    """For a config with markers or `secure:` values. By default their secrets are those that were passed on."""
    if encrypted is None and (passed := os.environ.get(VARIABLE)):
        encrypted = Encrypted(*json.loads(passed))
    known = encrypted.values if encrypted else {}
    places = [
        place
        for place, value in leaves(config)
        if marker_of(place) in known and (is_secure(value) or value == marker_of(place))
    ]
    texts = encrypted.decrypted() if encrypted and places else {}
    return dict(with_leaves(config, {place: Secret(texts[marker_of(place)]) for place in places}))
