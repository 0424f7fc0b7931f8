"""Reaches a machine for Pulumi's local commands, which run: python -m gpurig.remote.command MODE COMMAND"""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from gpurig.base import paths
from gpurig.base.problems import JSON_MARK, JSON_VARIABLE, Refused, refuse
from gpurig.base.secret import make_redactor, make_replacer
from gpurig.plan import HostPlan
from gpurig.plan.payload import MAC_SCRIPTS, RESULT_MARK
from gpurig.remote.mac import job_script
from gpurig.remote.micromamba import send_micromamba
from gpurig.remote.ssh import FATAL_SSH_ERRORS, UNREACHABLE, Access, Connection, explain_failure

ACCESS_VARIABLE = "GPURIG_ACCESS"
# The status with which the host says that another stack owns the installation.
_NOT_OURS = 77
# Long enough for a first boot, or a server's reboot.
TIMEOUT_SECONDS = 600
_PAUSE_SECONDS = 3
# The statuses of a killed runner front. The front only watches the step, which keeps running.
_FRONT_KILLED = (137, 143)
# An installation from an earlier release does not save the user's work by itself, so rescue.sh arrives on stdin.
_UNINSTALL = (
    '[ -e "$0" ] || exit 0; owner=$(cat "${0%/*}/state/owner" 2>/dev/null); '
    f'[ -z "$2" ] || [ "${{owner:-$2}}" = "$2" ] || exit {_NOT_OURS}; '
    '[ -e "${0%/*}/uninstall/rescue.sh" ] || bash -s "${0%/*}" || exit; '
    'bash "$0" "$1" </dev/null'
)


def installation(host: HostPlan) -> str:
    return json.dumps({"format": 1, "folder": host.folder, "machine_id": host.machine_id, "owner": host.owner})


def run_step(access: Access, command: str, stdin: str) -> int:
    """Runs a step and returns its status. After a failed or dropped connection, retries and reattaches to the run."""
    job = json.loads(stdin) if stdin.startswith("{") else {}
    if job.get("secrets"):
        # The secrets are needed for the work on this computer. The runner on Linux fills them in by itself.
        fill_in = make_replacer(job["secrets"])
        job["parameters"] = {name: fill_in(text) for name, text in job["parameters"].items()}
    if job.get("script", "").startswith(MAC_SCRIPTS):
        stdin = job_script(job)
    fatal = FATAL_SSH_ERRORS if access.private_key else (*FATAL_SSH_ERRORS, "Permission denied (")
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        started = time.monotonic()
        done = _attempt(Connection(access), job, command, stdin)
        if done.returncode not in (UNREACHABLE, *_FRONT_KILLED):
            sys.stderr.write(done.stderr)
            return done.returncode
        # A connection that lasted a while was working, so the timeout restarts.
        if time.monotonic() - started > 60:
            deadline = time.monotonic() + TIMEOUT_SECONDS
        if time.monotonic() > deadline or any(text in done.stderr for text in fatal):
            raise Refused([explain_failure(access, done.stderr)])
        print("waiting for the machine", flush=True)
        time.sleep(_PAUSE_SECONDS)


def send_step(access: Access, step: str, job: dict[str, Any], say: Callable[[str], None]) -> tuple[int, str]:
    """Runs a step as Pulumi does for a host, so that the step survives a reboot or a dropped connection.

    Returns the step's status and output. `say` gets every line except the JSON ones.
    """
    lines = []
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "gpurig.remote.command", "step", step],
        env=os.environ | {ACCESS_VARIABLE: json.dumps(asdict(access)), JSON_VARIABLE: "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdin and process.stdout
        with process.stdin:
            process.stdin.write(json.dumps(job))
        for line in map(str.rstrip, process.stdout):
            lines.append(line)
            if not line.startswith((RESULT_MARK, JSON_MARK)):
                say(line)
    return process.returncode, "\n".join(lines)


def _attempt(connection: Connection, job: dict[str, Any], command: str, stdin: str) -> subprocess.CompletedProcess[str]:
    hide = make_redactor(job.get("secrets", {}).values())
    if job.get("needs_micromamba"):
        mirror, platform = job["parameters"]["CONDA_MIRROR"], job["parameters"].get("CONDA_PLATFORM", "linux-64")
        try:
            sent = send_micromamba(connection, job["folder"], mirror, platform)
        except Refused as refused:
            raise Refused(replace(one, message=hide(one.message)) for one in refused.problems) from None
        if sent.returncode != 0:
            return sent
    with connection.stream(command, stdin.encode()) as running:
        # A start-up file may print anything, and the provider fails on bytes that are not UTF-8.
        for line in running.stdout:
            sys.stdout.buffer.write(hide(line.decode(errors="replace")).encode())
            sys.stdout.flush()
        return running.finish()


def remove(access: Access, installed: dict[str, str]) -> int:
    """Uninstalls from a host. An unreachable host counts as success, so that its stack can still be destroyed."""
    script = f"{installed['folder']}/uninstall.sh"
    command = shlex.join(["sh", "-c", _UNINSTALL, script, installed["machine_id"], installed.get("owner", "")])
    done = _attempt(Connection(access), {}, command, (paths.BOOTSTRAP / "host/rescue.sh").read_text(encoding="utf-8"))
    left = "Nothing was removed from the host."
    if done.returncode == UNREACHABLE:
        failure, fix = explain_failure(access, done.stderr), f"If it comes back, run this there: bash {script}"
        refused = refuse(failure.code, "machine.address", f"{left} {failure.message}", fix)
    elif done.returncode == _NOT_OURS:
        refused = refuse("not-owner", "machine.address", f"{left} Another stack owns it now.")
    else:
        sys.stderr.write(done.stderr)
        return done.returncode
    # The last line is the JSON for `gpurig down`, or else the text for plain Pulumi.
    print(refused.handed_over().splitlines()[-1])
    return 0


def main(mode: str, command: str) -> int:
    stdin = sys.stdin.read()
    if mode == "look":
        from gpurig.remote.inspect_host import answer

        print(answer(stdin))
        return 0
    access = Access.read(json.loads(os.environ.pop(ACCESS_VARIABLE)))
    return remove(access, json.loads(stdin)) if mode == "remove" else run_step(access, command, stdin)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Refused as refused:
        sys.exit(f"error: {refused.handed_over()}")
