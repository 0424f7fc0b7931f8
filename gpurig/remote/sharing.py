"""Lends OpenSSH's master connections to one gpurig process at a time.

A master keeps the session of a client that was killed, and with it the caller's pipes. As nobody else is on a lent
master, it can simply be ended then. Nor can several commands together reach sshd's MaxSessions.
"""

import itertools
import os
import stat
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# Not TMPDIR: a socket's path has at most 103 bytes, and ssh gives some characters in it a meaning.
_PARENT = Path("/tmp")
_CONTROL_SECONDS = 2
# Adds up the sessions that began and ended, until gpurig exits or is killed. Its arguments are the lock, which it
# holds, and the command that ends the master.
_GUARD = """
open=0; while read -r change; do open=$((open + change)); done
lock=$1; shift; [ $open = 0 ] || "$@"; rm -f "$lock"
"""


class Lease:
    """The sole use of a control socket, whose master may be running or not."""

    def __init__(self, socket: Path, lock: int, control: Sequence[str]) -> None:
        self.socket = socket
        self.is_usable = True
        command = ["sh", "-c", _GUARD, "sh", f"{socket}.lock", *control, "-S", str(socket), "-O", "exit", "master"]
        quiet = subprocess.DEVNULL
        self._guard = subprocess.Popen(
            command, 0, None, subprocess.PIPE, quiet, quiet, cwd="/", pass_fds=[lock], start_new_session=True
        )

    @classmethod
    def take(cls, name: str, control: Sequence[str]) -> "Lease | None":
        """Returns the first socket of this name that is not lent, or None if connections cannot be shared here."""
        if sys.platform == "win32" or not (folder := _private_folder()):
            return None
        import fcntl

        with suppress(OSError):
            for socket in (folder / f"{name}-{number}" for number in itertools.count()):
                with suppress(BlockingIOError), Path(f"{socket}.lock").open("wb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    # Its last holder may have just deleted the file.
                    if os.fstat(lock.fileno()).st_nlink:
                        return cls(socket, lock.fileno(), control)
        return None

    def count(self, sessions: int) -> None:
        """Notes that sessions have begun, or with a negative number that they have ended by themselves."""
        assert self._guard.stdin
        with suppress(OSError, ValueError):
            self._guard.stdin.write(b"%d\n" % sessions)

    def end_after_use(self) -> None:
        self.count(1)

    def spoil(self) -> None:
        """Starts no more sessions on the master, which may hang or hold a killed session."""
        self.is_usable = False
        self.end_after_use()

    def give_back(self) -> None:
        """Does at once what happens anyway when the process ends."""
        self.is_usable = False
        assert self._guard.stdin
        self._guard.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._guard.wait(_CONTROL_SECONDS)


def retire(prefix: str, control: Sequence[str]) -> None:
    """Ends the masters whose names start with `prefix`. One that is lent first finishes its sessions."""
    if sys.platform == "win32" or not (folder := _private_folder()):
        return
    for socket in (path for path in folder.glob(f"{prefix}*") if not path.suffix):
        with suppress(OSError, subprocess.TimeoutExpired):
            command = [*control, "-S", str(socket), "-O", "stop", "master"]
            subprocess.run(command, input=b"", capture_output=True, timeout=_CONTROL_SECONDS, check=False)
        socket.unlink(missing_ok=True)


def _private_folder() -> Path | None:
    """Returns None if someone else has taken the name, since whoever reaches a socket is logged in."""
    folder = _PARENT / f"gpurig.{os.getuid()}"
    with suppress(OSError):
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    return None
