"""One command in a world, and the Ctrl-C or the kill that cuts it short."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from support import killing

_SECONDS = 600
# For the signal to arrive while the call is still under way.
_HOLD_SECONDS = 0.3
# A cloud that answers at once would be done before Pulumi had printed the awaited line.
_PACE_SECONDS = 0.1


@dataclass(frozen=True)
class At:
    """The `nth` line of output, or call such as "delete gcp:compute/instance:Instance", that a pattern is found in."""

    line: str | None = None
    call: str | None = None
    nth: int = 1


@dataclass
class Result:
    # Negative after a signal.
    status: int = 0
    stdout: str = ""
    # Both streams.
    output: str = ""
    calls: list = field(default_factory=list)
    # Whether its moment came, and it was interrupted or killed.
    was_cut: bool = False
    calls_before_cut: int = 0
    output_before_cut: str = ""

    @property
    def json(self):
        return json.loads(self.stdout)

    def ok(self):
        assert self.status == 0 and "Traceback" not in self.output, self.output
        return self


class Run:
    def __init__(self, world, interrupt, kill):
        self.world, self.moment, self.kills = world, interrupt or kill or At(), kill is not None
        self.result, self._seen, self._lock = Result(), 0, threading.RLock()

    def to_the_end(self, command, folder, environment):
        clouds = self.world.clouds
        clouds.watch = self._called
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=folder, env=environment, text=True, process_group=0, **pipes)
        with self.process as process:
            readers = [threading.Thread(target=self._read, args=[one]) for one in (process.stdout, process.stderr)]
            for reader in readers:
                reader.start()
            try:
                readers[0].join(_SECONDS)
                self.result.status = process.wait(5)
                clouds.are_at_rest(1)
            finally:
                if process.poll() is None or self.result.was_cut or not clouds.are_at_rest(0):
                    self._kill_everything()
                for reader in readers:
                    reader.join()
        assert clouds.are_at_rest(_SECONDS)
        return self.result

    def _read(self, stream):
        for line in stream:
            with self._lock:
                self.result.output += line
                self.result.stdout += line if stream is self.process.stdout else ""
            self._cut_if(self.moment.line, line)

    def _called(self, call):
        self.result.calls.append(call)
        if self._cut_if(self.moment.call, str(call)) and not self.kills:
            time.sleep(_HOLD_SECONDS)
        elif self.moment.line and call.operation in ("create", "update", "delete"):
            time.sleep(_PACE_SECONDS)

    def _cut_if(self, pattern, text):
        with self._lock:
            if pattern is None or not re.search(pattern, text):
                return False
            self._seen += 1
            if self._seen != self.moment.nth or self.process.poll() is not None:
                return False
            self.result.was_cut, self.result.calls_before_cut = True, len(self.result.calls)
            self.result.output_before_cut = self.result.output
            if self.kills:
                self._kill_everything()
            else:
                os.killpg(self.process.pid, signal.SIGINT)
            return True

    def _kill_everything(self):
        """At one stroke, as a power cut would: none may live to see another's end, and write that down."""
        frozen = set()
        while found := set(filter(killing.is_alive, self._processes())) - frozen:
            for process in found:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            frozen |= found
        killing.kill(frozen)
        killing.wait_for_the_end(frozen)

    def _processes(self):
        """Pulumi's plugins leave its group, and outlive it. The socket in their environment is this world's alone."""
        yield from self.world.tools.fork_server.children()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("WORLD_CLOUDS") == self.world.address:
                    yield process
