"""What Pulumi's local commands run in order to reach a machine: python -m gpurig.remote.command MODE COMMAND"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from typing import Any

from gpurig.base import paths
from gpurig.base.problems import Refused
from gpurig.base.secret import hiding, replacing
from gpurig.plan import HostPlan
from gpurig.plan.payload import MAC_SCRIPTS
from gpurig.remote.ssh import UNREACHABLE, explain_failure, ssh_command

ACCESS_VARIABLE = "GPURIG_ACCESS"
LEFT_BEHIND = "Nothing was removed from the host."
# Long enough for a first boot, or a server's reboot.
PATIENCE_SECONDS = 600
_PAUSE_SECONDS = 3
# The step goes on without the part of the runner that watches it.
_FRONT_KILLED = (137, 143)
_HOPELESS = ("Host key verification failed", "Bad configuration option", "Bad owner or permissions")
# An installation of an earlier release does not save the user's work by itself, so that script arrives on stdin.
_UNINSTALL = (
    '[ -e "$0" ] || exit 0; owner=$(cat "${0%/*}/state/owner" 2>/dev/null); '
    f'[ -z "$2" ] || [ "${{owner:-$2}}" = "$2" ] || {{ echo "{LEFT_BEHIND} Another stack owns it now."; exit; }}; '
    '[ -e "${0%/*}/uninstall/rescue.sh" ] || bash -s "${0%/*}" || exit; '
    'bash "$0" "$1" </dev/null'
)


def installation(host: HostPlan) -> str:
    return json.dumps({"format": 1, "folder": host.folder, "machine_id": host.machine_id, "owner": host.owner})


def run_step(access: dict[str, Any], command: str, stdin: str) -> int:
    """Tries again whenever the connection fails or drops: a step attaches to the run that is still going."""
    job = json.loads(stdin) if stdin.startswith("{") else {}
    if job.get("secrets"):
        # For what is done from here. The runner on Linux fills them in by itself.
        fill_in = replacing(job["secrets"])
        job["parameters"] = {name: fill_in(text) for name, text in job["parameters"].items()}
    if job.get("script", "").startswith(MAC_SCRIPTS):
        from gpurig.remote.mac import job_script

        stdin = job_script(job)
    hopeless = _HOPELESS if "private_key" in access else (*_HOPELESS, "Permission denied (")
    with ssh_command(access, terminal=False) as ssh:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            started = time.monotonic()
            done = _attempt(ssh, job, command, stdin)
            if done.returncode not in (UNREACHABLE, *_FRONT_KILLED):
                sys.stderr.write(done.stderr)
                return done.returncode
            # A connection that lasted a while was a good one, so the patience starts anew.
            if time.monotonic() - started > 60:
                deadline = time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() > deadline or any(text in done.stderr for text in hopeless):
                sys.exit(f"error: {explain_failure(access, UNREACHABLE, done.stderr)}")
            print("waiting for the machine", flush=True)
            time.sleep(_PAUSE_SECONDS)


def _attempt(ssh: list[str], job: dict[str, Any], command: str, stdin: str) -> subprocess.CompletedProcess[str]:
    hide = hiding(job.get("secrets", {}).values())
    if job.get("needs_micromamba"):
        from gpurig.remote.micromamba import send_micromamba  # loads the package solver

        given = job["parameters"]
        try:
            sent = send_micromamba(ssh, job["folder"], given["CONDA_MIRROR"], given.get("CONDA_PLATFORM", "linux-64"))
        except Refused as refused:
            sys.exit(f"error: {hide(str(refused))}")
        if sent.returncode != 0:
            return sent
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        given.write(stdin.encode())
        given.seek(0)
        with subprocess.Popen([*ssh, command], stdin=given, stdout=subprocess.PIPE, stderr=errors) as process:
            # A start-up file may print anything, and the provider fails on bytes that are not UTF-8.
            for line in process.stdout or ():
                sys.stdout.buffer.write(hide(line.decode(errors="replace")).encode())
                sys.stdout.flush()
        errors.seek(0)
        return subprocess.CompletedProcess(command, process.returncode, "", errors.read().decode(errors="replace"))


def remove(access: dict[str, Any], installed: dict[str, str]) -> int:
    """A host that cannot be reached must not keep its stack from being destroyed."""
    script = f"{installed['folder']}/uninstall.sh"
    command = shlex.join(["sh", "-c", _UNINSTALL, script, installed["machine_id"], installed.get("owner", "")])
    with ssh_command(access, terminal=False) as ssh:
        done = subprocess.run(
            [*ssh, command],
            input=(paths.BOOTSTRAP / "host/rescue.sh").read_text(encoding="utf-8"),
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    if failure := explain_failure(access, done.returncode, done.stderr):
        print(f"{LEFT_BEHIND} {failure.message} If it comes back, run this there: bash {script}")
        return 0
    sys.stderr.write(done.stderr)
    return done.returncode


def main(mode: str, command: str) -> int:
    stdin = sys.stdin.read()
    if mode == "look":
        from gpurig.remote.inspect_host import answer

        print(answer(stdin))
        return 0
    access = json.loads(os.environ.pop(ACCESS_VARIABLE))
    return remove(access, json.loads(stdin)) if mode == "remove" else run_step(access, command, stdin)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Refused as refused:
        sys.exit(f"error: {refused}")
