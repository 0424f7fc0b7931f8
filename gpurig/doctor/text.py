"""Turns a log's bytes into windows of bare letters and digits, so that layout and encoding do not affect matching."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

CHUNK = 1 << 18
# Each window repeats this much of the previous window, so that no message is split between two.
_OVERLAP = 1 << 13
_EVIDENCE_MARGIN, _EVIDENCE_LIMIT = 200, 1000

_KEPT = (string.ascii_letters + string.digits).encode()
_DROPPED = bytes(set(range(256)) - set(_KEPT))
_LOWER = bytes(range(256)).lower()

_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,40}+[@-~]|\][^\x07\x1b\n]{0,400}+(?:\x07|\x1b\\)|\([AB0])")
# Colours whose escape byte was lost in pasting, and escapes spelled out, as in JSON.
_PASTED_COLOUR = re.compile(rb"\[\d[\d;]{0,20}+m")
_SPELLED_OUT = re.compile(rb"\\(?:[nrt]|u[0-9a-f]{4}|x[0-9a-f]{2}|033)")
_CLOCK = rb"\d\d:\d\d:\d\d(?:[.,:]\d++)?+(?:Z|[ ]?[+-]\d\d:?\d\d|[ ](?:UTC|[AP]M))?+"
_LEVEL = rb"(?:[ -]{1,3}+(?:DEBUG|INFO|WARNING|WARN|ERROR)[ ])?+"
# Prefixes that loggers put before every line, and therefore also in the middle of a wrapped message.
_PREFIXES = re.compile(
    rb"\n(?=[^\n]{5})(?:[ \t]{0,40}+(?:"
    + b"|".join(
        (
            rb"(?:\d{4}[-/]\d\d[-/]\d\d[T _])?+" + _CLOCK + _LEVEL,
            rb"(?:[A-Z][a-z]{2}[ ]){1,2}+[ \d]?\d[ ]"
            + _CLOCK
            + rb"(?:[ ][\w.-]{1,64}+[ ][\w.@\[\]-]{1,50}+:)?+",  # syslog
            rb"[^\t\n]{1,80}+\t[^\t\n]{1,80}+\t(?=\d{4}-)",  # gh run view --log
            rb"\[(?!Errno)(?:[^\]\d\n]{0,30}+\d[^\]\n]{0,50}+|(?i:info|notice|warn|warning|error|debug|stdout|stderr))\]:?+",
            rb"\#\d++[ ]\d++\.\d++|\d++\.\d{3,9}+[ ]",  # docker build, and seconds
            rb"(?:NVRM|std(?:out|err)(?:[ ][FP])?|remote|amazon-ebs|googlecompute|cloud-init\[\d++\])[: ]",
            rb"\([\w ]{0,40}pid=[^)\n]{1,40}+\)",  # Ray and vLLM
            rb"[\w.-]{1,40}+[ ]++\|[ ]",  # docker compose
        )
    )
    + rb")){1,5}+"
)


def squash(text: bytes) -> bytes:
    return text.translate(_LOWER, _DROPPED)


@dataclass(frozen=True)
class Window:
    # The text without colours and prefixes, but still in lines.
    readable: bytes
    letters: bytes

    def quote(self, start: int, end: int) -> str:
        """Returns the lines that contain `letters[start:end]`, joined into one printable line."""
        first, last = self._place_of(start), self._place_of(end - 1) + 1
        before = self.readable[max(0, first - _EVIDENCE_MARGIN) : first].rpartition(b"\n")[2]
        after = self.readable[last : last + _EVIDENCE_MARGIN].partition(b"\n")[0]
        lines = (before + self.readable[first:last] + after).decode(errors="ignore").replace("\t", " ").split("\n")
        return "".join(filter(str.isprintable, " ".join(filter(None, map(str.strip, lines)))))[:_EVIDENCE_LIMIT]

    def span_of(self, match: re.Match[bytes]) -> tuple[int, int]:
        """Returns the span in `letters` of a match in `readable`."""
        start = len(squash(self.readable[: match.start()]))
        return start, start + len(squash(match[0]))

    def _place_of(self, letter: int) -> int:
        low, high = 0, len(self.readable)
        while high - low > 1:
            middle = (low + high) // 2
            passed = len(squash(self.readable[low:middle]))
            if passed > letter:
                high = middle
            else:
                low, letter = middle, letter - passed
        return low


def windows(stream: IO[bytes]) -> Iterator[Window]:
    tail = b"\n"
    while chunk := stream.read(CHUNK):
        # Only ASCII is compared, and dropping the zero bytes turns UTF-16 into ASCII too.
        text = tail + chunk.replace(b"\0", b"")
        tail = text[-_OVERLAP:]
        text = _ESCAPE.sub(b"", text).replace(b"\r", b"\n")
        text = _PASTED_COLOUR.sub(b"", _SPELLED_OUT.sub(b" ", text))
        readable = _PREFIXES.sub(b"\n", text)
        yield Window(readable, squash(readable))
