"""Finds the backend that has a target's state, and reads it without Pulumi's SDK."""

import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from gpurig import pulumi_cli
from gpurig.base.problems import Refused
from gpurig.state import State
from gpurig.state.backend import SELF_MANAGED, Backend
from gpurig.state.local_state import local_secrets, offline_environment, private_backend_environment
from gpurig.state.target import Kind, Target


def backend_of(target: Target) -> Backend:
    if component := target.component:
        *organization, stack = component.stack.split("/")
        program = component.program
        return Backend(pulumi_cli.in_use(), program.folder, {}, program.name, stack, next(iter(organization), None))
    if target.kind == Kind.BACKEND:
        return Backend(pulumi_cli.in_use(), target.file.project, {}, target.project_name, target.name)
    environment = private_backend_environment(target.folder, "") | offline_environment(target.folder)
    return Backend(pulumi_cli.in_use(), target.folder, environment, target.project_name, target.name, SELF_MANAGED)


def try_export(target: Target) -> State:
    """Returns the state, or an empty one on any error. Calls Pulumi once; its SDK loads slowly and calls it 3 times."""
    pulumi, variables = shutil.which("pulumi") or str(Path(sys.prefix, "bin", "pulumi")), {}
    # Pulumi runs in a temporary folder, because it may rewrite the stack file.
    with suppress(OSError, ValueError, Refused), tempfile.TemporaryDirectory(prefix="gpurig-") as folder:
        if target.kind != Kind.BACKEND:
            if not (target.folder / "state").exists():
                return State({})
            passphrase = local_secrets(target.folder)["passphrase"]
            variables = private_backend_environment(target.folder, passphrase) | offline_environment(target.folder)
        shutil.copy(target.file.project / "Pulumi.yaml", folder)
        return Backend(pulumi, Path(folder), variables, target.project_name, target.name).state(with_secrets=True)
    return State({})
