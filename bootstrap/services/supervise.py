"""Runs under systemd: keeps one service's command running, masks its output, and notes whether it became healthy."""

import fcntl
import os
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import IO, Dict, Optional

from ..jobs.variables import Masker, stack_secrets, stack_variables
from . import health, processes
from .records import STARTING, Service, read

# Before each new start. Then it gives up, since loading a model again and again would keep the machine on.
PAUSES = (1, 2, 5, 15, 60, 300)
FAILED_AFTER = 3
# A command that was healthy for this long starts the count anew.
STEADY_SECONDS = 60
GRACE_SECONDS, MOUNT_SECONDS = 20, 20
_ENTER = '{ . "$1" && { [ -z "$2" ] || activate "$2"; }; } >&2 && exec /usr/bin/env -0'


class CannotStartError(Exception):
    """Its text is the cause."""


def ending_of(status: int) -> str:
    if os.WIFSIGNALED(status):
        memory = ", perhaps for want of memory" * (os.WTERMSIG(status) == signal.SIGKILL)
        return f"its command was killed by signal {os.WTERMSIG(status)}{memory}"
    hint = {0: ", but must stay in the foreground", 127: ", which means that a program was not found"}
    return f"its command ended with status {os.WEXITSTATUS(status)}{hint.get(os.WEXITSTATUS(status), '')}"


class Supervisor:
    def __init__(self, service: Service, prefix: Path) -> None:
        self.service, self.prefix = service, prefix
        self.is_told_to_stop = False
        self.failures = 0
        self.healthy_since: Optional[float] = None
        self.deadline = self.new_deadline()

    def new_deadline(self) -> float:
        return time.monotonic() + 60 * float(self.service.settings["minutes"])

    def say(self, message: str) -> None:
        self.service.write_log(os.fsencode(f"gpurig: {time.strftime('%F %T')} {message}\n"))

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self.is_told_to_stop and time.monotonic() < end:
            time.sleep(0.1)

    def variables(self) -> Dict[bytes, bytes]:
        """Returns a job's variables with the stack's over them, and the service's own over those."""
        name = self.service.settings["environment"] or ""
        enter = ["bash", "-c", _ENTER, "gpurig", str(self.prefix / "env.sh"), name]
        done = subprocess.run(enter, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        if done.returncode:
            raise CannotStartError(f"the environment {name} is not on the machine")
        usual = {b"PYTHONUNBUFFERED": b"1", b"HOST": b"127.0.0.1", b"PORT": b"%d" % self.service.port}
        folder = {b"PWD": os.fsencode(self.service.working_folder())}
        own = _pairs(read(self.service.folder / "variables"))
        return {**usual, **_pairs(done.stdout), **folder, **stack_variables(self.prefix), **own}

    def require_mounts(self) -> None:
        """Waits for the buckets, or the command would write to the folder beneath one."""
        end = time.monotonic() + MOUNT_SECONDS
        for folder in read(self.prefix / "buckets/folders").splitlines():
            while not os.path.ismount(folder):
                if self.is_told_to_stop or time.monotonic() > end:
                    raise CannotStartError(f"the bucket at {os.fsdecode(folder)} is not mounted")
                self.pause(0.5)

    def start(self) -> "subprocess.Popen[bytes]":
        service = self.service
        self.say(STARTING)
        self.require_mounts()
        # Another program's answer must not pass for this one's.
        if health.check(service.port, None)[0]:
            raise CannotStartError(f"another program listens on port {service.port}")
        command, folder = service.settings["run"], service.working_folder()
        if not folder.is_dir():
            raise CannotStartError(f"the machine has no folder {folder}")
        self.say(f"its folder is {folder}")
        try:
            return subprocess.Popen(
                [word.encode() for word in command],
                cwd=str(folder),
                env=self.variables(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except FileNotFoundError:
            raise CannotStartError(f"the program {command[0]} was not found") from None
        except OSError as error:
            raise CannotStartError(f"{command[0]} cannot be run: {error.strerror}") from None

    def copy_output(self, pipe: IO[bytes]) -> None:
        masker = Masker(stack_secrets(self.prefix))
        with pipe:
            for data in iter(lambda: os.read(pipe.fileno(), 1 << 16), b""):
                self.service.write_log(masker.add(data))
        self.service.write_log(masker.rest())

    def check_health(self) -> None:
        service, minutes = self.service, self.service.settings["minutes"]
        is_healthy, seen = health.check(service.port, service.settings["health"])
        if is_healthy:
            self.healthy_since = time.monotonic()
            service.note("healthy")
        elif time.monotonic() > self.deadline:
            ports = processes.listening_ports()
            elsewhere = f"; it listens on {', '.join(map(str, ports))}" if ports and service.port not in ports else ""
            service.note("failed", f"after {minutes} minute{'s' * (minutes != 1)}, {seen}{elsewhere}")

    def run_once(self) -> str:
        """Returns why the command has ended."""
        try:
            process = self.start()
        except CannotStartError as error:
            return str(error)
        copier = threading.Thread(target=self.copy_output, args=(process.stdout,), daemon=True)
        copier.start()
        started, status = time.monotonic(), None
        check_at = started
        while status is None and not self.is_told_to_stop:
            if self.healthy_since is None and time.monotonic() >= check_at:
                self.check_health()
                # More seldom as time passes, since a server logs each check.
                check_at = time.monotonic() + min(5, (time.monotonic() - started) / 10)
            time.sleep(0.2)
            status = processes.reap().get(process.pid)
        if status is not None:
            self.note_end()
        processes.end_all(GRACE_SECONDS if status is None else 5)
        # It is reaped already, and its number may be another's by the time that Popen would ask.
        process.returncode = 0
        copier.join(2)
        return "it was stopped" if status is None else ending_of(status)

    def note_end(self) -> None:
        """Takes back the word that it is healthy, as soon as its command has ended."""
        if self.healthy_since is not None:
            self.service.note("restarting", "its command has ended")
            if time.monotonic() - self.healthy_since >= STEADY_SECONDS:
                self.failures = 0
            self.healthy_since, self.deadline = None, self.new_deadline()

    def supervise(self) -> None:
        while True:
            cause = self.run_once()
            if self.is_told_to_stop:
                self.say("stopped")
                return
            self.failures += 1
            has_failed = self.failures >= FAILED_AFTER or time.monotonic() > self.deadline
            self.service.note("failed" if has_failed else "restarting", cause)
            if self.failures > len(PAUSES):
                self.say(f"{cause}; giving up until the next `gpurig up` or boot")
                return
            self.say(f"{cause}; trying again in {PAUSES[self.failures - 1]} s")
            self.pause(PAUSES[self.failures - 1])
            if self.is_told_to_stop:
                return


def _pairs(text: bytes) -> Dict[bytes, bytes]:
    return {name: value for name, _, value in (pair.partition(b"=") for pair in text.split(b"\0") if pair)}


def main(service: Service, prefix: Path) -> None:
    supervisor = Supervisor(service, prefix)
    signal.signal(signal.SIGTERM, lambda *_: setattr(supervisor, "is_told_to_stop", True))
    processes.adopt_orphans()
    # Before the lock, which vouches for the state.
    service.note("starting")
    with service.lock.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        supervisor.supervise()
