"""Finds everything that a stack needs before its first deployment, and asks for it or names it all at once."""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import typer

from gpurig import pulumi_cli
from gpurig.base.problems import Problem, Refused, refuse
from gpurig.clouds.local_setup import local_setup
from gpurig.project.stack_text import with_setting
from gpurig.state.pulumi_errors import is_logged_out
from gpurig.state.target import Kind, Target
from gpurig.state.target_backend import backend_of

_PASSPHRASE = "PULUMI_CONFIG_PASSPHRASE"
_FOR_TEAMS = "To share it with a team, log in to gs://BUCKET, s3://BUCKET or Pulumi Cloud instead."


def set_up(target: Target, will_deploy: bool = True) -> Target:
    """Returns the target once it has an account, a backend and a passphrase. On a terminal, asks for them.

    Without `will_deploy`, the account is left for later, unless the lack of a backend shows that this is a first use.
    """
    if target.kind != Kind.BACKEND or target.component:
        return target
    needs_account = will_deploy or (_missing_account(target) and _backend_url(target) is None)
    if sys.stdin.isatty():
        target = _ask_for_account(target) if needs_account else target
        _ask_for_backend(target)
        ask_for_passphrase(target)
    problems = [_missing_account(target) if needs_account else None, *_missing_from_pulumi(target)]
    if any(problems):
        credentials = None if target.is_local else local_setup(target.cloud).missing_credentials(target.file.config)
        raise Refused(filter(None, [*problems, credentials]))
    return target


def ask_for_passphrase(target: Target) -> None:
    """Asks for the passphrase if the stack needs one and none is set. It lasts for this command only."""
    if target.kind != Kind.BACKEND or _has_passphrase() or not sys.stdin.isatty():
        return
    if not ((url := _backend_url(target)) and _uses_passphrase(target, url)):
        return
    is_new = "encryptionsalt" not in target.file.document and not backend_of(target).state().resources
    if is_new:
        _say("Pulumi encrypts the machine's SSH key with a passphrase. Keep it: nothing can recover it.")
    question = "Choose a passphrase" if is_new else f"Passphrase of {target.name}"
    os.environ[_PASSPHRASE] = typer.prompt(question, hide_input=True, confirmation_prompt=is_new, err=True)
    _say(f"Other commands, such as `ssh` and `logs`, need it too: `export {_PASSPHRASE}=YOUR_PASSPHRASE`.")


def _missing_account(target: Target) -> Problem | None:
    if not (problem := target.cloud.missing_account(target.file.config)):
        return None
    default = local_setup(target.cloud).default_account()
    line = f"{problem.path}: {default or 'YOUR_PROJECT_ID'}"
    return replace(problem, fix=f"Add the line `{line}` under `config:` in stacks/Pulumi.{target.name}.yaml.")


def _missing_from_pulumi(target: Target) -> list[Problem]:
    problems = []
    if (url := _backend_url(target)) is None:
        message = "Pulumi has no place for the stack's state, which records what is deployed."
        fix = f"Run `{_pulumi()} login --local` to keep it on this computer. {_FOR_TEAMS}"
        problems.append(Problem("error", "credentials", "pulumi", message, fix))
    if not _has_passphrase() and _uses_passphrase(target, url):
        message = "The stack's passphrase is not set. It encrypts the machine's SSH key and the stack's secrets."
        fix = f"Run `export {_PASSPHRASE}=YOUR_PASSPHRASE`. For a new stack, choose one and keep it."
        problems.append(Problem("error", "credentials", _PASSPHRASE, message, fix))
    return problems


def _ask_for_account(target: Target) -> Target:
    path, problem = target.file.folder / f"Pulumi.{target.name}.yaml", _missing_account(target)
    if not (problem and path.is_file() and with_setting(path.read_bytes(), problem.path, "any")):
        return target
    question = f"The ID of the {target.cloud.provider and target.cloud.provider.account_word} to create it in"
    account = typer.prompt(question, default=local_setup(target.cloud).default_account(), err=True).strip()
    if not (account and (edited := with_setting(path.read_bytes(), problem.path, account))):
        return target
    path.write_bytes(edited)
    _say(f"Wrote {problem.path} into {path}.")
    document = target.file.document | {"config": target.file.config | {problem.path: account}}
    return replace(target, file=replace(target.file, document=document))


def _ask_for_backend(target: Target) -> None:
    if _backend_url(target) is not None:
        return
    _say(f"Pulumi needs a place for the stack's state, which records what is deployed. {_FOR_TEAMS}")
    if not typer.confirm("Keep the state on this computer, in ~/.pulumi?", default=True, err=True):
        raise refuse("cancelled", target.name, "Nothing was created.", f"Run `{_pulumi()} login URL`, then this again.")
    command = [pulumi_cli.in_use(), "login", "--local", "--non-interactive"]
    quiet = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    done = subprocess.run(command, env=quiet, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if done.returncode != 0:
        raise refuse("pulumi-error", "pulumi", f"`pulumi login --local` failed: {' '.join(done.stderr.split())}")


def _say(line: str) -> None:
    """Prints beside the questions, since standard output may be a job's or hold JSON."""
    typer.echo(line, err=True)


def _pulumi() -> str:
    """Returns the command as the user must type it. The CLI that gpurig installed may not be on PATH."""
    return "pulumi" if shutil.which("pulumi") else shlex.quote(pulumi_cli.in_use())


def _backend_url(target: Target) -> str | None:
    try:
        return backend_of(target).url
    except Refused as refused:
        if is_logged_out(refused):
            return None
        raise


def _has_passphrase() -> bool:
    # An empty passphrase is valid.
    return _PASSPHRASE in os.environ or bool(os.environ.get(f"{_PASSPHRASE}_FILE"))


def _uses_passphrase(target: Target, url: str | None) -> bool:
    """Returns whether the stack's secrets need a passphrase. With no backend yet, the local one is assumed."""
    document = target.file.document
    if "secretsprovider" in document or "encryptionsalt" in document:
        return bool(document.get("secretsprovider", "passphrase") == "passphrase")
    recorded = backend_of(target).state().deployment.get("secrets_providers") if url else None
    return recorded["type"] == "passphrase" if recorded else not (url or "").startswith(("http://", "https://"))
