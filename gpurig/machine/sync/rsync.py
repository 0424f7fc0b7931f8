"""Transfers a list of files with rsync, using only options that macOS's rsync 2.6.9 and openrsync also have."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpurig.base.problems import refuse
from gpurig.remote.ssh import Connection

_START = "gpurig-rsync-starts"
# Which files at the destination are replaced. rsync decides by size and time alone.
Replacing = Literal["always", "different", "older"]
_REPLACING: dict[Replacing, str] = {"always": "I", "different": "", "older": "u"}


def require_rsync() -> None:
    if not shutil.which("rsync"):
        fix = "Run `sudo apt-get install rsync` or `brew install rsync`; on Windows, use WSL."
        raise refuse("missing-tool", "rsync", "rsync is not installed on this computer.", fix)


@dataclass(frozen=True)
class Transfer:
    connection: Connection
    local: Path
    remote: str
    pull: bool
    past_greeting: bool = False

    def carry(self, names: Sequence[str], dry_run: bool, replacing: Replacing) -> Iterator[str]:
        """Transfers the files, and yields each name as rsync reaches it. A listed folder is created, but not filled."""
        if not names:
            return
        ends = [f"{self.local}/", "machine:./"]
        options = "-0lptv" + "n" * dry_run + _REPLACING[replacing]
        command = ["rsync", options, "--files-from=list", "-e", "sh connect", *(ends[::-1] if self.pull else ends)]
        with (
            tempfile.TemporaryDirectory(prefix="gpurig-sync-") as folder,
            tempfile.TemporaryFile() as errors,
            self.connection.command_line() as ssh,
        ):
            # rsync takes a name that starts with one of these for a comment, and a single ./ would copy the top's mode.
            listed = (f"././{name}" if name[0] in "#;" else name for name in names)
            Path(folder, "list").write_bytes(b"".join(os.fsencode(name) + b"\0" for name in listed))
            Path(folder, "connect").write_bytes(os.fsencode(self._connect_script(ssh)))
            known = set(names)
            with subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
            ) as process:
                yield from filter(None, (_named_in(line, known) for line in process.stdout or ()))
            if process.returncode:
                errors.seek(0)
                last_lines = "\n".join(errors.read().decode(errors="replace").strip().splitlines()[-8:])
                message = f"Not everything was copied:\n{last_lines}\n"
                raise refuse("machine-error", "rsync", message, "Fix that, and sync again.")

    def _connect_script(self, ssh: list[str]) -> str:
        """Returns rsync's connect script. It holds all paths and ssh options, because rsync's quoting varies."""
        enter = f"cd {shlex.quote(self.remote)} &&"
        if not self.past_greeting:
            return f'shift\nexec {shlex.join([*ssh, enter])} "$@"\n'
        skip = f'while read -r line; do [ "$line" != {_START} ] || exec cat; done'
        return f'shift\n{shlex.join([*ssh, f"echo && echo {_START} && {enter}"])} "$@" | {skip}\n'


def _named_in(line: bytes, known: set[str]) -> str | None:
    """Returns the file that a line of `rsync -v` names, or None for a line about a folder or the totals."""
    text = os.fsdecode(re.sub(rb"\\#([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), line.removesuffix(b"\n")))
    return next((name for name in (text, text.partition(" -> ")[0]) if name in known), None)
