"""The folder on the machine, accessed through one connection to its `sh`. Every command also works on a Mac."""

import os
import re
import secrets
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from gpurig.base.problems import refuse
from gpurig.machine.sync.choose import Listing
from gpurig.machine.sync.ignore import Parts
from gpurig.machine.sync.verdict import UNKNOWN, link_to
from gpurig.remote.ssh import Connection, Stream

# The number of paths in one command, which keeps it below any system's argument limit.
_BATCH_SIZE = 50
# The same for paths that only shell builtins receive, which have no such limit.
_BUILTIN_BATCH_SIZE = 2000
_EXIT_SECONDS = 2
_KINDS = r"""
for name do
  if [ -L "$name" ]; then printf l && readlink "$name"; elif [ -f "$name" ]; then printf f
  elif [ -e "$name" ]; then printf o; fi
  printf '\000'
done
"""
# A file that cannot be read, or has just gone, gets no line.
_SUMS = r"""
if command -v sha256sum >/dev/null; then tool=sha256sum; else tool='shasum -a 256'; fi
$tool </dev/null >/dev/null || exit
printf '%s\000' "$@" | xargs -0 $tool || true
"""
# A Mac's find has no -printf, and prints nothing.
_ATTRIBUTES = r"""
printf '%s\000' "$@" | xargs -0 sh -c 'find "$@" -maxdepth 0 \
  -type f -printf "%s,%m,%Ts %p\000" -o -type d -printf "folder,%m,%Ts %p\000"' sh 2>/dev/null || true
"""
_ESCAPES = {"n": "\n", "r": "\r"}
# A NUL in a .gitignore would end its record, so it becomes a byte that is invalid in UTF-8.
_LIST = r"""
find "$@" -mindepth 1 -maxdepth 1 \( -type d -exec printf 'd%s\000' {} + \
  -o \( -type f -o -type l \) -exec printf 'f%s\000' {} + \) || exit
for folder do
  [ -f "$folder/.gitignore" ] || continue
  printf 'i%s/' "$folder" && printf '\000' && LC_ALL=C tr '\000' '\377' <"$folder/.gitignore" && printf '\000' || exit
done
"""
# apt's lists may be stale or missing, and the first boot's apt may hold a lock that apt does not wait for.
_INSTALL_RSYNC = """
apt() { sudo -n env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300 "$@"; }
apt install --no-install-recommends rsync 2>/dev/null || { apt update; apt install --no-install-recommends rsync; }
"""


class Shell:
    def __init__(self, connection: Connection, ssh: Stream) -> None:
        self.connection, self._ssh, self._mark = connection, ssh, secrets.token_hex().encode()
        # Whether ~/.bashrc prints a greeting, which rsync would mistake for its own protocol.
        self.greets = bool(self.run("true"))

    def run(self, script: str, *arguments: str) -> bytes:
        """Returns the script's output. Raises ConnectionError if ssh fails, and Refused if the script fails."""
        mark, stdin = self._mark.decode(), self._ssh.process.stdin
        assert stdin
        request = f"{{ said=$( (set -- {shlex.join(arguments)}\n{script}\n) 2>&1 >&3 </dev/null)\n"
        request += f'printf \'{mark}%s %s{mark}.\' "$?" "$said"; }} 3>&1\n'
        with suppress(BrokenPipeError):
            stdin.write(os.fsencode(request))
            stdin.flush()
        reply = bytearray()
        while not reply.endswith(self._mark + b"."):
            if not (more := os.read(self._ssh.stdout.fileno(), 1 << 16)):
                raise ConnectionError(self._ssh.finish().stderr.strip())
            reply += more
        printed, ending, _ = bytes(reply).split(self._mark)
        status, _, said = ending.decode(errors="replace").partition(" ")
        if status != "0":
            cause = said[-1000:].strip().rstrip(".") or f"status {status}"
            raise refuse("machine-error", "", f"On the machine: {cause}.")
        return printed

    def has_rsync(self) -> bool:
        return bool(self.run("command -v rsync || true"))

    def install_rsync(self) -> None:
        self.run(_INSTALL_RSYNC)

    def look(self, typed: str) -> "RemotePath":
        """Returns the path's absolute form and its kind. A relative path starts at the home folder, as ~/ does."""
        script = r"""
        if [ -d "$1" ]; then kind=folder && cd "$1" || exit; elif [ -e "$1" ]; then kind=file; else kind=none; fi
        printf '%s\000' "$kind" && pwd -P && printf '\000' && cd && pwd -P
        """
        path = typed if typed.startswith("/") else "./" + ("" if typed == "~" else typed.removeprefix("~/"))
        kind, here, home = (os.fsdecode(part).removesuffix("\n") for part in self.run(script, path).split(b"\0"))
        if kind == "folder":
            return RemotePath(here, "folder", home)
        whole = path if typed.startswith("/") else f"{here}/{path[2:]}"
        return RemotePath(whole.rstrip("/"), "file" if kind == "file" else None, home)


@dataclass(frozen=True)
class RemotePath:
    path: str
    kind: Literal["folder", "file"] | None
    home: str


@contextmanager
def shell(connection: Connection) -> Iterator[Shell]:
    with connection.stream("sh") as ssh:
        try:
            yield Shell(connection, ssh)
            # A shell that ends by itself leaves a shared connection fit for the next command.
            with suppress(subprocess.TimeoutExpired):
                ssh.process.communicate(timeout=_EXIT_SECONDS)
        finally:
            ssh.process.terminate()
            ssh.process.wait()
            # Otherwise closing it would send what a dropped connection has left unsent.
            with suppress(BrokenPipeError):
                assert ssh.process.stdin
                ssh.process.stdin.close()


@dataclass(frozen=True)
class RemoteFolder:
    shell: Shell
    path: str
    exists: bool = True

    def list(self, folders: Sequence[Parts]) -> list[Listing]:
        listings = {folder: Listing() for folder in folders}
        records = iter(self._run_batched(_LIST, folders).split(b"\0")[:-1] if self.exists else [])
        for record in records:
            _, *folder, name = os.fsdecode(record).split("/")
            if record.startswith(b"i"):
                listings[tuple(folder)].gitignore = next(records)
            else:
                listings[tuple(folder)].entries[name] = record.startswith(b"d")
        return list(listings.values())

    def contents(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the digest of each file that exists."""
        output = self._run_batched(_KINDS, [(name,) for name in names], _BUILTIN_BATCH_SIZE)
        listed = os.fsdecode(output).split("\0")[:-1]
        kinds = {name: kind for name, kind in zip(names, listed, strict=True) if kind}
        files = [(name,) for name, kind in kinds.items() if kind == "f"]
        sums = _sums_in(os.fsdecode(self._run_batched(_SUMS, files, _BUILTIN_BATCH_SIZE)))
        return {
            name: link_to(kind[1:].removesuffix("\n")) if kind[0] == "l" else sums.get(name, UNKNOWN)
            for name, kind in kinds.items()
        }

    def attributes(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the same as `LocalFolder.attributes`, for as many of them as the machine can tell."""
        output = self._run_batched(_ATTRIBUTES, [(name,) for name in names], _BUILTIN_BATCH_SIZE)
        records = (record.partition(" ./") for record in os.fsdecode(output).split("\0")[:-1])
        return {name: attributes for attributes, _, name in records}

    def delete(self, files: Sequence[Parts], folders: Sequence[Parts]) -> None:
        self._run_batched('rm -f "$@"', files)
        # A folder that holds ignored files stays.
        self._run_batched('rmdir "$@" || true', folders)

    def _run_batched(self, script: str, paths: Sequence[Parts], batch_size: int = _BATCH_SIZE) -> bytes:
        names = ["/".join((".", *path)) for path in paths]
        return b"".join(
            self.shell.run(f'cd "$1" && shift || exit\n{script}', self.path, *names[start : start + batch_size])
            for start in range(0, len(names), batch_size)
        )


def _sums_in(printed: str) -> dict[str, str]:
    """Parses sha256sum's output, in which a line starts with a backslash if its file name is escaped."""
    return {
        re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), name) if is_escaped else name: digest
        for is_escaped, digest, name in re.findall(r"(?m)^(\\?)([0-9a-f]{64}) [ *]\./(.*)$", printed)
    }
