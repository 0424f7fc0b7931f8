"""A stack's machine: reads the state, looks at the machine and plans the file, each while waiting for another."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpurig.base.problems import refuse
from gpurig.doctor.live.gather import gather
from gpurig.plan.facts import FABRIC_SETTING
from gpurig.state.local_state import local_secrets, offline, private_state
from gpurig.state.target import Kind, Target, own_state

if TYPE_CHECKING:
    from gpurig.doctor.live.case import Case
    from gpurig.state import State


def quick_export(target: Target) -> dict[str, Any] | None:
    """One call of Pulumi, where its SDK is slow to load and makes three. None if anything is amiss."""
    pulumi = shutil.which("pulumi") or str(Path(sys.prefix, "bin", "pulumi"))
    command = [pulumi, "stack", "export", "--show-secrets", "--non-interactive", "--stack", target.name]
    environment = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        if target.kind != Kind.BACKEND:
            if not (target.folder / "state").exists():
                return None
            passphrase = local_secrets(target.folder)["passphrase"]
            environment |= private_state(target.folder, passphrase) | offline(target.folder)
        # Away from the stack's file, which Pulumi may rewrite.
        with tempfile.TemporaryDirectory(prefix="gpurig-") as folder:
            shutil.copy(target.file.project / "Pulumi.yaml", folder)
            done = subprocess.run(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True
            )
        return dict(json.loads(done.stdout)["deployment"])
    except (OSError, subprocess.CalledProcessError, ValueError, LookupError, TypeError):
        return None


def _state_in(target: Target, exported: dict[str, Any] | None) -> "State":
    from gpurig.state import State

    if exported is not None:
        return own_state(target, State(exported))
    from gpurig.engine import operations
    from gpurig.engine.calls import engine_errors

    # The usual way, which can say what is amiss.
    with engine_errors():
        return operations.state_of(target)


def access_in(state: "State", target: Target) -> dict[str, Any]:
    if state.machine is None:
        fix = f"Run `gpurig {target.up_command}`"
        fix += ", or check the host as it is with `gpurig doctor --host`." if target.is_host else "."
        raise refuse(target.name, "There is no machine.", fix)
    return dict(state.machine["access"])


def read_state(target: Target) -> "State":
    with ThreadPoolExecutor() as pool:
        exporting = pool.submit(quick_export, target)
        # These take as long to load as the export takes to run.
        import gpurig.doctor.live.desired  # noqa: F401

        return _state_in(target, exporting.result())


def look_at(target: Target, known: "State | None" = None, rank: int | None = None) -> "tuple[Case, State]":
    """For a cluster's node, `known` is that node's own state."""
    state = known or read_state(target)
    from gpurig.doctor.live.case import Case
    from gpurig.doctor.live.desired import Wish
    from gpurig.doctor.live.facts import Facts
    from gpurig.state.holdings import recorded_facts

    vm, jobs = recorded_facts(state).vm, {job["step"]: job for job in state.jobs.values()}
    wish = Wish(target, rank, vm is not None and FABRIC_SETTING in vm.settings)
    with ThreadPoolExecutor() as pool:
        looking = pool.submit(gather, access_in(state, target), wish.request(jobs))
        # A host's plan depends on what is found there.
        stack = wish.stack(jobs, looking.result().get("host") if target.is_host else None)
        Facts.model_rebuild()
        return Case(Facts.model_validate(looking.result()), stack), state
