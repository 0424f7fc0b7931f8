"""Runs the real `pulumi preview`, against the stack's own state and cloud."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

from pulumi import automation

from gpurig.config.stackfile import StackFile
from gpurig.engine.workspace import open_stack
from gpurig.review.engine import Preview, read_preview
from gpurig.state.target import Target

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_OWN_FILES = {"aws:sharedConfigFiles", "aws:sharedCredentialsFiles"}


def run_preview(file: StackFile) -> Preview | None:
    """Returns the preview, or None if the backend has no such stack. Pulumi's own messages go to standard error."""
    try:
        with open_stack(Target.of(file, allow_managed=True)) as stack:
            if stack is None:
                return None
            workspace = stack.workspace
            # The Automation API's preview gives only counts and display text, not the JSON.
            arguments = ["preview", "--json", "--non-interactive", "--color=never", "--stack", file.name]
            done = subprocess.run(
                [workspace.pulumi_command.command, *arguments],
                cwd=workspace.work_dir,
                env=os.environ | dict(workspace.env_vars) | _missing_profile(file, Path(workspace.work_dir)),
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


def _missing_profile(file: StackFile, folder: Path) -> dict[str, str]:
    """Returns variables that define the stack's AWS profile from the environment's keys. A CI runner has only those.

    Dropping the profile instead would show as a change to the provider, and the state names the profile too.
    """
    profile, keys = file.config.get("aws:profile"), {key.lower(): os.environ[key] for key in _KEYS if key in os.environ}
    if not (profile and keys) or _OWN_FILES & file.config.keys():
        return {}
    import botocore.session

    if str(profile) in botocore.session.Session().available_profiles:
        return {}
    credentials = configparser.RawConfigParser()
    credentials[str(profile)] = keys
    # The folder is private, and is deleted after the preview.
    with (folder / "aws-credentials").open("w", encoding="utf-8") as written:
        credentials.write(written)
    return {"AWS_SHARED_CREDENTIALS_FILE": written.name}
