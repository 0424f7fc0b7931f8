"""Streams a remote command's output. With --json it is buffered instead, up to a limit."""

import sys

from gpurig.base.problems import Problem
from gpurig.cli.output.report import Report

_LIMIT_MB = 10
_LIMIT = _LIMIT_MB * 1_000_000


class RemoteOutput:
    """With --json, keeps only the end of each stream, where the cause of a failure usually is."""

    def __init__(self, report: Report) -> None:
        self._report, self._kept, self._sizes = report, (bytearray(), bytearray()), [0, 0]

    def write(self, is_stderr: bool, data: bytes) -> None:
        if self._report.as_json:
            self._sizes[is_stderr] += len(data)
            self._kept[is_stderr].extend(data)
            del self._kept[is_stderr][:-_LIMIT]
        elif data:
            stream = (sys.stderr if is_stderr else sys.stdout).buffer
            stream.write(data)
            stream.flush()

    def close(self) -> None:
        if not self._report.as_json:
            return
        stdout, stderr = (stream.decode(errors="replace") for stream in self._kept)
        left_out = sum(self._sizes) - sum(map(len, self._kept))
        self._report.fields |= {"stdout": stdout, "stderr": stderr, "left_out_bytes": left_out}
        if left_out:
            message = f"Only the last {_LIMIT_MB} MB of each stream are in the object; {left_out:,} bytes are not."
            fix = "To get all of the output, leave out --json."
            self._report.note([Problem("warning", "limitation", "--json", message, fix)])
