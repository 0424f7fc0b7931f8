"""The samples of what gpurig costs when there is no work: for a step, for an `up`, and in memory."""

import os
import subprocess
import time
from itertools import pairwise
from pathlib import Path

from gpurig.base.problems import refuse
from gpurig.cli.running import access_of
from gpurig.engine.workspace import open_stack
from gpurig.plan.payload import build_payloads
from gpurig.remote.ssh import Connection
from gpurig.state.target import Target

from .empty import PEAK_FILE, empty_steps
from .installs import STEPS, Installs, ended
from .link import connections_accepted
from .stacks import Stack, shipped

Values = dict[str, list[float]]
_STEP_COUNT, _UP_COUNT, _PREVIEW_COUNT = 15, 5, 3
_PREVIEWED = ("gcp-t4-exla", "aws-l4-pytorch")


def _seconds(command: list[str], stdin: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, input=stdin, text=True, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def step() -> Values:
    stack, [payload] = Stack("speed-steps"), build_payloads(empty_steps(1)).values()
    with stack.booted() as guest:
        stack.pulumi_up("--skip-preview", empty_steps=_STEP_COUNT + 1)
        ends = sorted(map(ended, guest.folder.glob(f"root/{STEPS}/*")))
        with Connection(access_of(stack.target)).command_line() as ssh:
            runner = [
                _seconds([*ssh, payload.command], payload.stdin) - _seconds([*ssh, "true"], "")
                for _ in range(_STEP_COUNT)
            ]
    return {"runner": runner, "whole": [later - earlier for earlier, later in pairwise(ends)]}


def noop(installs: Installs) -> Values:
    full, bare = installs.baked_stack(), Stack("speed-bare")
    values: Values = {"with": [], "without": []}
    with full.booted() as guest, bare.booted():
        installs.link.attach(guest, shaped=False)
        full.gpurig("up", "--yes")
        os.sync()
        before = connections_accepted(guest)
        for _ in range(_UP_COUNT):
            values["with"].append(full.pulumi_up("--expect-no-changes"))
            values["without"].append(bare.pulumi_up("--expect-no-changes", empty_steps=0))
        after = connections_accepted(guest)
        Connection(access_of(full.target)).run("true")
        if connections_accepted(guest) != after + 1:
            raise refuse("not-checked", "noop", "The guest's count of connections missed one, so it proves nothing.")
    return values | {"connections": [after - before]}


def memory() -> Values:
    file, values = Path("peak").resolve(), Values()
    for target in (Stack("sandbox").target, *(Target.of(shipped(name), rehearsal=True) for name in _PREVIEWED)):
        with open_stack(target, create=True) as stack:
            assert stack
            stack.workspace.env_vars = {**stack.workspace.env_vars, PEAK_FILE: str(file)}
            for _ in range(_PREVIEW_COUNT):
                file.unlink(missing_ok=True)
                stack.preview()
                values.setdefault(target.name, []).append(int(file.read_text()) / 1e6)
    return values
