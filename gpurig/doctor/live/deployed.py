"""A stack's machine: reads the state, looks at the machine and plans the file, each while waiting for another."""

import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpurig.base.problems import Refused, refuse
from gpurig.doctor.live.gather import gather
from gpurig.plan.facts import FABRIC_SETTING
from gpurig.remote.ssh import Access
from gpurig.state import State
from gpurig.state.backend import Backend
from gpurig.state.holdings import recorded_facts
from gpurig.state.local_state import local_secrets, offline, private_state
from gpurig.state.target import Kind, Target, own_state

if TYPE_CHECKING:
    from gpurig.doctor.live.case import Case


def _export(target: Target) -> State:
    """One call of Pulumi, where its SDK is slow to load and makes three. Empty if anything is amiss."""
    pulumi, variables = shutil.which("pulumi") or str(Path(sys.prefix, "bin", "pulumi")), {}
    # Away from the stack's file, which Pulumi may rewrite.
    with suppress(OSError, ValueError, Refused), tempfile.TemporaryDirectory(prefix="gpurig-") as folder:
        if target.kind != Kind.BACKEND:
            if not (target.folder / "state").exists():
                return State({})
            variables = private_state(target.folder, local_secrets(target.folder)["passphrase"]) | offline(
                target.folder
            )
        shutil.copy(target.file.project / "Pulumi.yaml", folder)
        return Backend(pulumi, Path(folder), variables, target.project_name, target.name).state(with_secrets=True)
    return State({})


def read_state(target: Target) -> State:
    with ThreadPoolExecutor() as pool:
        exporting = pool.submit(_export, target)
        # These take as long to load as the export takes to run.
        import gpurig.doctor.live.desired  # noqa: F401
    if exporting.result().deployment:
        return own_state(target, exporting.result())
    from gpurig.engine import calls, operations

    # The usual way, which can say what is amiss.
    with calls.engine_errors():
        return operations.state_of(target)


def access_in(state: State, target: Target) -> Access:
    if (access := state.access) is None:
        fix = f"Run `gpurig {target.up_command}`"
        fix += ", or check the host as it is with `gpurig doctor --host`." if target.is_host else "."
        raise refuse(target.name, "There is no machine.", fix)
    return access


def look_at(target: Target, state: State, rank: int | None) -> "Case":
    """For a cluster's node, `state` is that node's own."""
    from gpurig.doctor.live.case import Case
    from gpurig.doctor.live.desired import DesiredStack
    from gpurig.doctor.live.facts import Facts

    vm, jobs = recorded_facts(state).vm, {job["step"]: job for job in state.jobs.values()}
    desired = DesiredStack(target, rank, vm is not None and FABRIC_SETTING in vm.settings)
    with ThreadPoolExecutor() as pool:
        looking = pool.submit(gather, access_in(state, target), desired.request(jobs))
        # A host's plan depends on what is found there.
        stack = desired.stack(jobs, looking.result().get("host") if target.is_host else None)
        Facts.model_rebuild()
        return Case(Facts.model_validate(looking.result()), stack)
