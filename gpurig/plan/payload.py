"""What travels to the machine for each step, and the hashes that decide when it runs again."""

import hashlib
import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gpurig.base import paths
from gpurig.plan import Step
from gpurig.plan.comments import without_comments

FORMAT = 1
# The same for every step: the runner, the script and its parameters all arrive as data on stdin.
_RUN = """python3 -c 'import json, sys; job = json.load(sys.stdin); exec(job["runner"]); main(job)'"""
COMMAND = f"sudo -n {_RUN}"
# Put before a command, where the login may be root's on a machine without sudo.
SUDO_UNLESS_ROOT = '$([ "$(id -u)" = 0 ] || echo sudo -n)'
RESULT_MARK = "result: "
# gpurig.remote.mac converts the job of a script in this folder to bash before sending it.
MAC_SCRIPTS, MAC_COMMAND = "mac/", "bash -s"
_SHARED = ("lib/common.sh", "lib/fetch.sh", "lib/private.sh")
_SHARED_ON_VMS = ("lib/kept-downloads.sh",)


@dataclass(frozen=True)
class Payload:
    # Covers the step's files, its parameters and the steps that it is built on, but no secret, no comment of ours and
    # not the runner. The machine records it.
    inputs_hash: str
    stdin: str = field(repr=False)
    command: str = COMMAND
    # A hash of the secrets of this step and of the steps that it is built on. A short secret could be guessed from
    # the hash, so the hash is secret too.
    seal: str = field(default="", repr=False)

    @property
    def trigger(self) -> str:
        """Returns a hash of all that makes Pulumi send the step again."""
        return digest([self.command, self.inputs_hash, self.seal])


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def build_payloads(steps: Iterable[Step]) -> dict[str, Payload]:
    payloads: dict[str, Payload] = {}
    for step in steps:
        work = {"script": _script(step), "parameters": dict(step.parameters), "files": dict(step.texts)}
        inputs_hash = digest([work, scripts_hash(step), [payloads[name].inputs_hash for name in step.built_on]])
        secrets = {marker: secret.text for marker, secret in step.secrets.items()}
        seals = [payloads[name].seal for name in step.built_on if payloads[name].seal]
        seal = digest([secrets, seals]) if secrets or seals else ""
        # A step that always runs has no use for the seal.
        hidden = {"secrets": secrets, "seal": seal} if secrets or (seal and step.reuse_result) else {}
        job = {
            "format": FORMAT,
            "step": step.name,
            "hash": inputs_hash,
            "seconds": step.minutes * 60,
            "reuse_result": step.reuse_result,
            **work,
            "files": _files(step) | dict(step.texts),
            **hidden,
            **({"folder": step.folder, "needs_micromamba": step.needs_micromamba} if step.folder else {}),
            "runner": _read("mac/lock.sh") + _read("mac/runner.sh") if _on_mac(step) else _read("runner.py"),
        }
        payloads[step.name] = Payload(inputs_hash, json.dumps(job), _command(step), seal)
    return payloads


def scripts_hash(step: Step) -> str:
    """Returns a hash of the step's code from bootstrap/. The user's own files count with their comments."""
    return digest({name: without_comments(name, text) for name, text in _files(step).items()})


def _script(step: Step) -> str:
    return step.script or f"steps/{step.name}.sh"


def _files(step: Step) -> dict[str, str]:
    shared = _SHARED if step.folder else (*_SHARED, *_SHARED_ON_VMS)
    return {name: _read(name) for name in (_script(step), *shared, *step.files)}


def _on_mac(step: Step) -> bool:
    return (step.script or "").startswith(MAC_SCRIPTS)


def _command(step: Step) -> str:
    if _on_mac(step):
        return MAC_COMMAND
    if step.may_lack_sudo:
        return f"{SUDO_UNLESS_ROOT} {_RUN}"
    command = COMMAND if step.as_root else _RUN
    if step.folder and step.folder_needs_sudo:
        return f'sudo -n install -d -o "$USER" {shlex.quote(step.folder)} && {command}'
    return command


def result_of(stdout: str) -> dict[str, Any]:
    """Returns the JSON object that a step left for the program in the runner's output."""
    for line in reversed(stdout.splitlines()):
        if line.startswith(RESULT_MARK):
            return dict(json.loads(line.removeprefix(RESULT_MARK)))
    return {}


def _read(name: str) -> str:
    return (paths.BOOTSTRAP / name).read_text(encoding="utf-8")
