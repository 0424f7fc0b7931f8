"""Runs the real `pulumi preview`, against the stack's own state and cloud."""

import os
import subprocess
import sys

from pulumi import automation

from gpurig.engine.target import Target
from gpurig.engine.workspace import open_stack
from gpurig.review.engine import Preview, read_preview
from gpurig.stackfile import StackFile


def run_preview(file: StackFile) -> Preview | None:
    """None where the backend has no such stack. Pulumi's own messages go to standard error."""
    try:
        with open_stack(Target.of(file, or_gke=True)) as stack:
            if stack is None:
                return None
            workspace = stack.workspace
            # The Automation API's preview gives counts and display text, but not this object.
            arguments = ["preview", "--json", "--non-interactive", "--color=never", "--stack", file.name]
            done = subprocess.run(
                [workspace.pulumi_command.command, *arguments],
                cwd=workspace.work_dir,
                env=os.environ | dict(workspace.env_vars),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
    except automation.CommandError as error:
        print(error, file=sys.stderr)
        _, found, cause = str(error).partition("error:")
        return read_preview(f"error: {cause if found else 'Pulumi could not open the stack.'}".encode(), file.name)
    sys.stderr.write(done.stderr.decode(errors="replace"))
    return read_preview(done.stdout + b"\n" + done.stderr, file.name)
