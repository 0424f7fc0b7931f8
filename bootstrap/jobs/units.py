# ruff: noqa: UP006, UP035, UP045
"""A job's unit file. It names the job's folder and holds none of the user's text.

systemd is never reloaded, which can take the GPUs from running containers: it reads a new unit when asked to start it.
"""

import contextlib
import os
import pwd
import subprocess
import sys
from pathlib import Path
from typing import List, Optional

from .records import Job, Refusal

GRACE_SECONDS = 20
SUPERVISOR = ["-EsB", "-m", "gpurig_jobs.supervise"]
# RefuseManualStop keeps needrestart from ending a job after an unattended upgrade. A shutdown still stops it.
_UNIT = """[Unit]
Description=gpurig job {id}
ConditionPathExists={folder}/job.json
RefuseManualStop=yes
{conditions}
[Service]
WorkingDirectory={folder}
ExecStart={command}
KillMode=mixed
TimeoutStopSec={stop_seconds}
OOMPolicy=continue
TasksMax=infinity
{service}
"""
_AFTER = (
    "network-online.target remote-fs.target nss-user-lookup.target data.mount gpurig-scratch.service docker.service "
    "nvidia-persistenced.service nvidia-fabricmanager.service gpurig-buckets.target"
)


def as_root(*command: str) -> List[str]:
    return ["sudo", "-n", *command] if os.getuid() else list(command)


def _runtime_folder() -> str:
    return f"/run/user/{os.getuid()}"


def _systemctl(manager: str, *arguments: str) -> List[str]:
    if manager == "system":
        return as_root("systemctl", *arguments)
    return ["env", f"XDG_RUNTIME_DIR={_runtime_folder()}", "systemctl", "--user", *arguments]


def run(command: List[str], text: str = "") -> Optional[str]:
    """Returns why it failed, if it did."""
    try:
        done = subprocess.run(command, input=text.encode(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    except OSError as error:
        return str(error)
    return (done.stderr.decode("utf-8", "replace").strip() or f"status {done.returncode}") if done.returncode else None


def choose_manager(may_sudo: bool) -> str:
    if not Path("/run/systemd/system").is_dir():
        return "detached"
    if (may_sudo or os.getuid() == 0) and not run(_systemctl("system", "show", "--property=Version")):
        return "system"
    # Without lingering, the user's manager and all its units end with the last login.
    lingers = Path("/var/lib/systemd/linger", pwd.getpwuid(os.getuid()).pw_name).exists()
    return "user" if lingers and not run(_systemctl("user", "show", "--property=Version")) else "detached"


class Unit:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.manager: str = job.record["manager"]
        name, lasts = job.record["unit"] + ".service", job.record["restart"]
        if self.manager == "system":
            folder, target = Path("/etc" if lasts else "/run", "systemd/system"), "multi-user.target"
        else:
            folder, target = (
                Path(Path.home() / ".config" if lasts else _runtime_folder(), "systemd/user"),
                "default.target",
            )
        self.file = folder / name
        self.link = folder / f"{target}.wants" / name

    def text(self) -> str:
        conditions, service = [], []
        if self.manager == "system":
            conditions += [f"After={_AFTER}", "Wants=network-online.target"]
            service += [f"User={os.getuid()}", "LimitMEMLOCK=infinity"]
        elif Path("/etc/machine-id").exists():
            # Other hosts may share this home.
            conditions.append("ConditionHost=" + Path("/etc/machine-id").read_text().strip())
        python = sys.executable.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
        return _UNIT.format(
            id=self.job.id,
            folder=self.job.folder,
            command=" ".join([f'"{python}"', *SUPERVISOR]),
            stop_seconds=GRACE_SECONDS + 20,
            conditions="".join(line + "\n" for line in conditions),
            service="\n".join(service),
        )

    def _change(self, script: str, text: str = "") -> Optional[str]:
        command = ["sh", "-ec", "umask 022; " + script, "sh", str(self.file), str(self.link)]
        return run(as_root(*command) if self.manager == "system" else command, text)

    def start(self) -> None:
        if self.manager == "detached":
            nothing = subprocess.DEVNULL
            command, folder = [sys.executable, *SUPERVISOR], str(self.job.folder)
            subprocess.Popen(command, cwd=folder, stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True)
            return
        script = 'mkdir -p "${1%/*}"; cat >"$1"'
        if self.job.record["restart"]:
            # Flushed, since a preemption may not wait.
            script += '; mkdir -p "${2%/*}"; ln -sf "$1" "$2"; sync "$1" "${1%/*}" "${2%/*}"'
        # What the unit waits for at a boot is there by now.
        start = _systemctl(self.manager, "start", "--job-mode=ignore-dependencies", self.file.name)
        failure = self._change(script, self.text()) or run(start)
        if failure:
            raise Refusal("machine", f"systemd did not start the job: {failure}", "")

    def remove(self) -> None:
        if self.manager != "detached":
            self._change('rm -f "$1" "$2"')
        if self.manager == "user" and self.job.record["restart"]:
            for folder in list(self.link.parents)[:4]:
                with contextlib.suppress(OSError):
                    folder.rmdir()
