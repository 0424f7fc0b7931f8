# ruff: noqa: UP006, UP035, UP045
"""Runs in a job's folder for as long as the job does: keeps its output, and notes how it ended."""

import contextlib
import csv
import fcntl
import io
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path
from typing import Dict, Iterable, List, Optional

from .ending import power_off, tell_of_end
from .peers import Verdict, peers_of
from .records import SWITCH, Job, raw, remove_file, text_of, unpack_switches
from .units import GRACE_SECONDS, Unit, as_root, run
from .variables import Masker, stack_secrets, stack_variables

# At a first start, and at a boot.
MOUNT_SECONDS, REMOUNT_SECONDS = 60, 600
# For all nodes to be there: at the start, and after one has gone down.
JOIN_SECONDS, REJOIN_SECONDS = 120, 600
TICK_SECONDS = 0.25
# Every process of the job inherits it, so that one that has left the process group is still found.
MARK = "GPURIG_JOB_FOLDER"
# The user's variables arrive on standard input and are set last, so that they beat the machine's.
_ENTER = """
{ [ ! -r "$1" ] || . "$1"; [ -z "$2" ] || activate "$2" || exit; } </dev/null
cd -- "$3" || exit
shift 3
while IFS= read -r -d '' gpurig_pair; do export "$gpurig_pair"; done
exec -- "$@" </dev/null
"""
BUCKETS_TOOL = "/usr/local/bin/gpurig-buckets"
# EX_IOERR, for a job that succeeded but whose files did not reach their bucket.
NOT_UPLOADED = 74


class Log:
    def __init__(self, job: Job) -> None:
        self.text = job.log.open("ab", buffering=0)
        self.switches = (job.folder / "switches").open("a+b", buffering=0)
        self.switches.seek(0)
        # After a power cut, either file may be ahead of the other, or end in zeros.
        known = unpack_switches(self.switches.read())
        bad = (n for n, place in enumerate(known) if not (known[n - 1] if n else 0) <= place <= self.text.tell())
        self.count = next(bad, len(known))
        self.switches.truncate(self.count * SWITCH.size)
        self.has_gap = False

    def write(self, is_stderr: bool, data: bytes) -> None:
        """A full disk costs output, but not the job."""
        if self.has_gap:
            data = b"\ngpurig: some output was lost, since the disk was full\n" + data
        try:
            if is_stderr != self.count % 2:
                self.switches.write(SWITCH.pack(self.text.tell()))
                self.count += 1
            self.has_gap = self.text.write(data) != len(data)
        except OSError:
            self.has_gap = True

    def say(self, message: str) -> None:
        self.write(True, raw(f"gpurig: {message}\n"))


def in_container(job: Job, variables: Dict[str, str], own: Iterable[str] = ()) -> List[str]:
    record = job.record
    options = ["--rm", "--init", "--name", record["unit"], "--user", f"{os.getuid()}:{os.getgid()}"]
    options += ["--gpus", "all"] if record["has_gpus"] else []
    for folder in record["shared"]:
        fields = io.StringIO()
        csv.writer(fields, quoting=csv.QUOTE_ALL).writerow(["type=bind", f"source={folder}", f"target={folder}"])
        options += ["--mount", fields.getvalue().rstrip()]
    caches = [name for name, value in variables.items() if value.startswith("/data/cache/")]
    if record.get("cluster"):
        # The other nodes must reach its ports, and NCCL needs more shared memory than Docker gives.
        options += ["--network", "host", "--ipc", "host", "--ulimit", "memlock=-1"]
        options += [word for name in record["cluster"]["variables"] for word in ("--env", name)]
    # The image has no account with this user's id, and so no home.
    for setting in ("HOME=/tmp", "USER", "PYTHONUNBUFFERED", "GPURIG_JOB", "GPURIG_RESTARTS", *sorted({*caches, *own})):
        options += ["--env", setting]
    return ["docker", "run", *options, "--workdir", record["workdir"], record["container"], *record["command"]]


class Supervisor:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.log = Log(job)
        self.is_told_to_stop = False
        self.place = job.record.get("cluster") or {}
        self.peers = peers_of(self.place)
        # By descriptor, whether it is standard error.
        self.pipes: Dict[int, bool] = {}
        self.private = json.loads((job.folder / "variables").read_text())
        if not job.record["restart"]:
            job.forget_variables()
        self.prefix = Path(job.record["env_file"]).parent
        # By whether it is for standard error.
        self.maskers = [Masker(()), Masker(())]
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_told_to_stop", True))

    def why_stop(self) -> Optional[str]:
        # Taking a host's stack down deletes the folder, and must leave no job behind.
        if not (self.job.folder / "job.json").exists():
            return "removed"
        if (self.job.folder / "cancel").exists():
            return "cancelled"
        return "interrupted" if self.is_told_to_stop else None

    def goes_on(self) -> bool:
        self.peers.listen()
        return not (self.why_stop() or self.peers.verdict)

    def has_peers(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.goes_on() and not self.peers.may_start:
            if time.monotonic() > deadline:
                way = f"{self.place['addresses'][0]}:{self.place['port']}"
                self.log.say(f"node {self.peers.absent()} did not join in {seconds} seconds; the nodes meet at {way}")
                self.peers.verdict = Verdict("interrupted", self.peers.absent())
            time.sleep(0.05)
        return self.peers.may_start

    def copy_output(self, seconds: float) -> bool:
        ready = select.select(list(self.pipes), [], [], seconds if self.pipes else min(seconds, 0.05))[0]
        for pipe in ready:
            data = os.read(pipe, 1 << 16)
            is_stderr = self.pipes[pipe] if data else self.pipes.pop(pipe)
            shown = self.maskers[is_stderr].add(data) if data else self.maskers[is_stderr].rest()
            if shown:
                self.log.write(is_stderr, shown)
        return bool(ready)

    def has_mounts(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.why_stop():
            missing = [folder for folder in self.job.record["mounts"] if not os.path.ismount(raw(folder))]
            if not missing:
                return True
            if time.monotonic() > deadline:
                self.log.say(f"{missing[0]} is not mounted, so the job cannot start; `gpurig up` mounts it")
                break
            time.sleep(TICK_SECONDS)
        return False

    def processes(self, group: int) -> List[int]:
        mark, found = raw(f"{MARK}={self.job.folder}"), []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                state, _, its_group = (process / "stat").read_bytes().rpartition(b")")[2].split()[:3]
                if state != b"Z" and (
                    int(its_group) == group or mark in (process / "environ").read_bytes().split(b"\0")
                ):
                    found.append(int(process.name))
        return found

    def send(self, pid: int, ask: int) -> None:
        try:
            os.kill(pid, ask)
        except ProcessLookupError:
            pass
        except PermissionError:
            # The job itself used sudo.
            run(as_root("sh", "-c", f"kill -{ask:d} {pid}"))

    def end_processes(self, group: int, grace: float) -> None:
        """All of them get the time to write a checkpoint, also those whose parent does not wait."""
        for ask, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, 2)):
            for pid in self.processes(group):
                self.send(pid, ask)
            deadline = time.monotonic() + seconds
            while self.processes(group) and time.monotonic() < deadline:
                self.copy_output(0.05)
        deadline = time.monotonic() + 1
        while self.copy_output(0) and time.monotonic() < deadline:
            pass

    def remove_container(self) -> None:
        if self.job.record["container"]:
            variables = self.private["session"].items()
            way_to_docker = [f"{name}={value}" for name, value in variables if name.startswith(("DOCKER_", "PATH"))]
            run(["env", *way_to_docker, "docker", "rm", "--force", self.job.record["unit"]])

    def has_buckets(self) -> bool:
        return (self.prefix / "buckets/folders").exists()

    def start_command(self, restarts: int) -> "subprocess.Popen[bytes]":
        record = self.job.record
        ours = {"GPURIG_JOB": str(self.job.id), "GPURIG_RESTARTS": str(restarts), MARK: str(self.job.folder)}
        variables = {"PYTHONUNBUFFERED": "1", **self.private["session"], **self.place.get("variables", {}), **ours}
        own = {text_of(name): text_of(value) for name, value in stack_variables(self.prefix).items()}
        own.update(self.private["own"])
        secrets = [*stack_secrets(self.prefix), *map(raw, self.private["secrets"])]
        self.maskers = [Masker(secrets), Masker(secrets)]
        command = in_container(self.job, variables, own) if record["container"] else record["command"]
        enter = ["bash", "-c", _ENTER, "gpurig", record["env_file"], record["environment"] or "", record["workdir"]]
        self.remove_container()
        if self.has_buckets():
            # A read-only mount is seldom listed again, and the job should see new data.
            run([BUCKETS_TOOL, "refresh"])
        process = subprocess.Popen(
            [raw(word) for word in (*enter, *command)],
            env={raw(name): raw(value) for name, value in variables.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdin and process.stdout and process.stderr
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(raw("".join(f"{name}={value}\0" for name, value in own.items())))
        self.pipes = {process.stdout.fileno(): False, process.stderr.fileno(): True}
        return process

    def has_uploaded(self) -> bool:
        """Waits until the job's files are in their buckets. After a cancel, the uploads go on without a watcher."""
        if self.why_stop() or not self.has_buckets():
            return True
        pipe = subprocess.PIPE
        with subprocess.Popen([BUCKETS_TOOL, "flush"], stdout=subprocess.DEVNULL, stderr=pipe) as flush:
            assert flush.stderr
            self.pipes[flush.stderr.fileno()] = True
            while flush.stderr.fileno() in self.pipes and not self.why_stop():
                self.peers.listen()
                self.copy_output(TICK_SECONDS)
            if self.pipes.pop(flush.stderr.fileno(), None):
                flush.kill()
        return flush.returncode <= 0

    def run_command(self, restarts: int) -> int:
        """Tells the peers how it ended, and returns its exit status."""
        process = self.start_command(restarts)
        while self.goes_on() and process.poll() is None:
            if self.pipes:
                self.copy_output(TICK_SECONDS)
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(TICK_SECONDS)
        has_succeeded = process.poll() == 0
        cause = None if has_succeeded else self.why_stop()
        # Before the processes are ended, so that the other nodes do not take that for a failure of their own.
        self.peers.listen()
        if not (self.peers.verdict or has_succeeded):
            self.peers.tell(cause or ending_of(process.wait()))
        self.end_processes(process.pid, 1 if cause == "removed" else GRACE_SECONDS)
        status = process.wait()
        self.remove_container()
        if not self.has_uploaded():
            status = status or NOT_UPLOADED
        if has_succeeded and not self.peers.verdict:
            self.peers.tell(ending_of(status))
        return status if status >= 0 else 128 - status

    def run_once(self) -> Optional[int]:
        """Returns once there is a verdict, which may take the other nodes longer."""
        starts, exit_status = self.job.status().get("starts", 0), None
        for_mounts, for_peers = (REMOUNT_SECONDS, REJOIN_SECONDS) if starts else (MOUNT_SECONDS, JOIN_SECONDS)
        if not self.has_mounts(for_mounts):
            self.peers.tell(self.why_stop() or ("interrupted" if starts else "failed"))
        elif self.has_peers(for_peers):
            self.job.note(starts=starts + 1)
            if starts:
                self.log.say("starting again, after a reboot")
            exit_status = self.run_command(starts)
            while self.goes_on():
                time.sleep(0.05)
        if not self.peers.verdict:
            self.peers.tell(self.why_stop() or "interrupted")
        self.peers.close()
        return exit_status

    def supervise(self) -> None:
        job = self.job
        job.note(state="running")
        while True:
            exit_status = self.run_once()
            assert self.peers.verdict
            state, node = self.peers.verdict
            ended_by = node if state in ("failed", "interrupted") and node != self.place.get("rank") else None
            if not (state == "interrupted" and job.record["restart"]):
                break
            if ended_by is None or not self.peers.may_start:
                return
            self.log.say(f"node {ended_by} went down; waiting {REJOIN_SECONDS // 60} minutes for it")
            self.peers = peers_of(self.place)
        state = "cancelled" if state == "removed" or (state == "failed" and ended_by is not None) else state
        # Before the end shows, so that no stop comes between it and the client's first renewal.
        with contextlib.suppress(OSError):
            if job.record.get("is_awaited"):
                (job.folder / "hold").touch()
        with contextlib.suppress(FileNotFoundError):
            job.note(state=state, exit_status=exit_status, ended=time.time(), ended_by=ended_by)
        job.forget_variables()
        Unit(job).remove()

    def after_end(self) -> None:
        status = {} if self.why_stop() == "removed" else self.job.status()
        if not status.get("ended"):
            return
        # From here on, the file calls off the stop.
        remove_file(self.job.folder / "cancel")
        tell_of_end(self.job)
        # Whoever cancels a job is there to use the machine.
        if self.job.record.get("then_stop") and (status["state"], status["ended_by"]) != ("cancelled", None):
            failure = power_off(self.job, lambda: bool(self.why_stop()))
            if failure:
                self.log.say(f"the machine was not stopped: {failure}")


def ending_of(status: int) -> str:
    # At a shutdown, Docker's containers may be stopped before this unit is.
    return "succeeded" if status == 0 else "interrupted" if is_shutting_down() else "failed"


def is_shutting_down() -> bool:
    return not run(["sh", "-c", '[ "$(systemctl is-system-running)" = stopping ]'])


def main() -> None:
    job = Job(Path.cwd())
    with (job.folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if job.status()["state"] not in ("starting", "running"):
            Unit(job).remove()
            return
        supervisor = Supervisor(job)
        supervisor.supervise()
    supervisor.after_end()


if __name__ == "__main__":
    main()
