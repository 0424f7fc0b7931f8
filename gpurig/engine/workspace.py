"""Opens a stack from a throwaway project folder, because Pulumi rewrites any stack file that it is given."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import yaml
from pulumi import automation

from gpurig import pulumi_cli
from gpurig.base import paths
from gpurig.base.problems import JSON_VARIABLE, refuse
from gpurig.clouds.provider import provider_config
from gpurig.config import bounded_yaml
from gpurig.engine.orphan_processes import RUN_VARIABLE, mark_of
from gpurig.pulumi_cli.release import ONLY_PLUGINS_IN_USE
from gpurig.rehearsal import plugins
from gpurig.remote.ssh import AGENT_VARIABLE
from gpurig.state import State, decryption, origin
from gpurig.state.local_state import local_secrets, offline_environment, private_backend_environment
from gpurig.state.ownership import ADOPT_VARIABLE
from gpurig.state.target import Kind, Target
from gpurig.state.target_backend import backend_of

INTERRUPTED = "The user pressed Ctrl-C."


@contextmanager
def open_stack(target: Target, create: bool = False) -> Iterator[automation.Stack | None]:
    """Yields the stack, or None if it does not exist and is not to be created."""
    assert not target.component, "any operation on a program's stack could apply its edits, or delete its resources"
    if target.kind != Kind.BACKEND:
        target.require_own_folder()
        if create:
            origin.claim_local(target.kind, target.name, target.file.origin)
        elif not (target.folder / "state").exists():
            yield None
            return
    with tempfile.TemporaryDirectory(prefix="gpurig-") as folder:
        workspace = write_project(target, Path(folder))
        stack: automation.Stack | None
        try:
            stack = _select(target, workspace)
        except automation.StackNotFoundError:
            stack = automation.Stack.create(target.name, workspace) if create else None
            if stack and target.kind != Kind.BACKEND:
                local_secrets(target.folder, salt=workspace.stack_settings(target.name).encryption_salt)
        if stack and target.secret_settings:
            settings = target.secret_settings.items()
            stack.set_all_config({key: automation.ConfigValue(value, secret=True) for key, value in settings})
        yield stack


@contextmanager
def open_with_state(target: Target) -> Iterator[tuple[automation.Stack | None, State]]:
    """Yields the stack and its state. A program's machine has a state, but no stack that gpurig may open."""
    if target.component:
        yield None, target.component.state
        return
    with open_stack(target) as stack:
        yield stack, State.of(stack)


def _select(target: Target, workspace: automation.LocalWorkspace) -> automation.Stack:
    try:
        return automation.Stack.select(target.name, workspace)
    except automation.CommandError as error:
        if not backend_of(target).repair(str(error)):
            raise
    return automation.Stack.select(target.name, workspace)


def run_mark(target: Target) -> str:
    return mark_of(target.folder, target.file.folder.resolve())


def write_project(target: Target, folder: Path) -> automation.LocalWorkspace:
    document, environment = target.document(), {}
    if target.kind != Kind.BACKEND:
        kept = local_secrets(target.folder)
        environment = private_backend_environment(target.folder, kept["passphrase"]) | offline_environment(
            target.folder
        )
        document |= {"encryptionsalt": kept["salt"]} if kept["salt"] else {}
    return workspace_in(folder, target, target.file.project, document, environment)


def workspace_in(
    folder: Path, target: Target, program: Path, document: dict[str, Any], environment: dict[str, str]
) -> automation.LocalWorkspace:
    source = target.file.project / "Pulumi.yaml"
    if not source.is_file():
        fix = "Run `gpurig init DIR`, then run this in DIR."
        raise refuse("not-found", "Pulumi.yaml", "This is not a gpurig project.", fix)
    project = yaml.safe_load(source.read_bytes())
    project.pop("stackConfigDir", None)
    project["name"] = target.project_name
    project |= {
        "main": str(program),
        "runtime": {"name": "python", "options": {"toolchain": "pip", "virtualenv": sys.prefix}},
    }
    found: dict[str, Path] = {}
    if target.kind != Kind.BACKEND:
        found = plugins.install(folder / "plugins", target.stand_in.folder)
    elif target.is_host and not plugins.released_command_plugin():
        # A host needs only this provider, so a host stack works even if plugins cannot be downloaded.
        found = {"command": plugins.install(folder / "plugins", folder / "cloud")["command"]}
    if found:
        project["plugins"] = {"providers": [{"name": name, "path": str(path)} for name, path in found.items()]}
    (folder / "Pulumi.yaml").write_text(bounded_yaml.dump(project), encoding="utf-8")
    (folder / f"Pulumi.{target.name}.yaml").write_text(bounded_yaml.dump(document), encoding="utf-8")
    environment = {
        "GPURIG_PYTHON": sys.executable,
        "GPURIG_LOCK": str(target.lock_file) if target.use_lock else "",
        "GPURIG_STACK_FOLDER": str(target.file.folder),
        "GPURIG_STACK_FILE": str(folder / f"Pulumi.{target.name}.yaml"),
        # With a passphrase of its own, Pulumi cannot hand the program the stack's secrets.
        **(decryption.secrets_environment(target.file) if "PULUMI_CONFIG_PASSPHRASE" in environment else {}),
        "GPURIG_HOME": str(paths.home()),
        JSON_VARIABLE: "1",
        RUN_VARIABLE: run_mark(target),
        ADOPT_VARIABLE: "1" if target.adopt else "",
        # Steps use the stack's own key, and a stale agent socket would fail every one of them.
        "SSH_AUTH_SOCK": "",
        AGENT_VARIABLE: os.environ.get("SSH_AUTH_SOCK", ""),
        **environment,
    }
    return local_workspace(folder, environment)


def local_workspace(folder: Path, environment: dict[str, str]) -> automation.LocalWorkspace:
    environment = {ONLY_PLUGINS_IN_USE: os.environ.get(ONLY_PLUGINS_IN_USE, "true"), **environment}
    command = _CtrlCDeferringCommand(root=None if pulumi_cli.in_use() == shutil.which("pulumi") else sys.prefix)
    return automation.LocalWorkspace(work_dir=str(folder), env_vars=environment, pulumi_command=command)


def config_values(config: automation.ConfigMap, cloud: str | None = None) -> dict[str, str]:
    """Returns all of a stack's settings as text, or those of one cloud's provider."""
    return {key: entry.value for key, entry in (provider_config(config, cloud) if cloud else config).items()}


@contextmanager
def deferring_ctrl_c(keeps_errors: bool) -> Iterator[None]:
    """Defers Ctrl-C, which reaches Pulumi too. Exiting before Pulumi has finished would kill it and leave its lock.

    Raises KeyboardInterrupt afterwards. With `keeps_errors`, an error in the block is raised instead, with a note.
    """
    caught: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    except Exception as error:
        if caught:
            error.add_note(INTERRUPTED)
        if keeps_errors or not caught:
            raise
    finally:
        signal.signal(signal.SIGINT, before)
    if caught:
        raise KeyboardInterrupt


class _CtrlCDeferringCommand(automation.PulumiCommand):
    def run(self, *arguments: Any, **options: Any) -> automation.CommandResult:
        is_main_thread = threading.current_thread() is threading.main_thread()
        is_unhandled = is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        with deferring_ctrl_c(keeps_errors=False) if is_unhandled else nullcontext():
            return super().run(*arguments, **options)
