"""The benchmark's Pulumi program: gpurig's own, unless a variable asks for empty steps in place of the real ones."""

import atexit
import os
from pathlib import Path

import pulumi

from components.bootstrap import Bootstrap
from components.main import main as gpurig_main
from components.program import export, plan_this_stack
from components.rig import Rig
from gpurig.plan.facts import Facts

from .empty import AS_NEW, EMPTY_STEPS, PEAK_FILE, empty_steps


def _note_peak(file: Path) -> None:
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM:"))
    file.write_text(str(int(peak.split()[1]) * 1024))


def main() -> None:
    if PEAK_FILE in os.environ:
        atexit.register(_note_peak, Path(os.environ[PEAK_FILE]))
    if AS_NEW in os.environ:
        Facts.is_blank = property(lambda _: True)  # type: ignore[method-assign, assignment]
    if EMPTY_STEPS not in os.environ:
        gpurig_main()
        return
    from unittest import mock

    # There is no `verify` to read a report from.
    with mock.patch.object(Bootstrap, "result", return_value=pulumi.Output.from_input({})):
        export(Rig(plan_this_stack()._replace(steps=empty_steps(int(os.environ[EMPTY_STEPS])))))
