"""One `gpurig` command under way, and what it must and must not say."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from support.killing import family, kill, wait_for

_MOST_OUTPUT = 200_000
_LONGEST_PROBLEM = 500
_SECONDS = 900


class Run:
    def __init__(self, project, *arguments, environment=None):
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=project.folder))
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "gpurig", *arguments, "--yes", "--json"],
                cwd=project.folder,
                env=project.environment | {"TMPDIR": str(folder)} | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        self.pid, self.process = self._process.pid, psutil.Process(self._process.pid)
        # What a kill may have left of it: processes that gpurig must end, and a cloud at work.
        self.orphans, self.cloud = [], []

    @property
    def is_over(self):
        return self._process.poll() is not None

    @property
    def finished(self):
        return self._process.poll() == 0

    @property
    def was_killed(self):
        return (self._process.poll() or 0) < 0

    @property
    def said(self):
        return self._err.read_text(errors="replace")

    @property
    def errors(self):
        problems = json.loads(self._out.read_text())["problems"]
        return [problem for problem in problems if problem["severity"] == "error"]

    def until(self, condition, what, seconds=_SECONDS):
        """Waits for something that must happen while the command runs."""
        wait_for(lambda: condition() or self.is_over, what, seconds)
        assert not self.is_over, f"the fault missed: the run ended before {what}"

    def wait(self, meanwhile=lambda: None, seconds=_SECONDS):
        wait_for(lambda: self.is_over or meanwhile(), "the run to end", seconds)
        said = self._err.read_bytes()
        assert b"Traceback" not in said, "there is a traceback"
        assert len(said) < _MOST_OUTPUT, f"it printed {len(said)} bytes"
        assert not re.search(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", said.decode()), "it printed control characters"
        return self

    def must_say(self, pattern):
        assert re.search(pattern, self.said, re.IGNORECASE), f"it does not say /{pattern}/"

    def must_finish(self):
        assert self.finished, "it did not finish"

    def must_fail(self, code, cause=""):
        """Each error is short and has a remedy, and one of them has the code and names the cause."""
        assert not self.finished, "it finished as if nothing had happened"
        for error in self.errors:
            assert error["fix"], f"no remedy is given for: {error['message']}"
            assert len(error["message"]) < _LONGEST_PROBLEM, "the error is too long to read"
        messages = [error["message"] for error in self.errors if error["code"] == code]
        assert any(re.search(cause, message) for message in messages), f"no {code} error says /{cause}/"

    def end(self):
        kill([member for process in (self.process, *self.orphans, *self.cloud) for member in family(process)])
        self._process.wait()
