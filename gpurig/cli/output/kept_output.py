"""A command's output for --json, which cannot be streamed, and so has a limit."""

from gpurig.base.problems import Problem
from gpurig.cli.output.report import Report

_LIMIT_MB = 10
_LIMIT = _LIMIT_MB * 1_000_000


class KeptOutput:
    """The end of each stream, where a failure's cause is."""

    def __init__(self) -> None:
        self._kept, self._sizes = (bytearray(), bytearray()), [0, 0]

    def add(self, is_stderr: bool, data: bytes) -> None:
        self._sizes[is_stderr] += len(data)
        self._kept[is_stderr].extend(data)
        del self._kept[is_stderr][:-_LIMIT]

    def put_in(self, report: Report) -> None:
        stdout, stderr = (stream.decode(errors="replace") for stream in self._kept)
        left_out = sum(self._sizes) - sum(map(len, self._kept))
        report.fields |= {"stdout": stdout, "stderr": stderr, "left_out_bytes": left_out}
        if left_out:
            message = f"Only the last {_LIMIT_MB} MB of each stream are in the object; {left_out:,} bytes are not."
            report.note([Problem("warning", "--json", message, "For all of the output, ask without --json.")])
