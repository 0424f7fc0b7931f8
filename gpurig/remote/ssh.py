"""Runs OpenSSH, always against a known host key: with the stack's own key, or with the user's config and keys."""

import hashlib
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from gpurig.base.files import replace_file
from gpurig.base.problems import Problem, refuse
from gpurig.remote import sharing

UNREACHABLE = 255
# A retry does not help after these errors.
FATAL_SSH_ERRORS = ("Host key verification failed", "Bad configuration option", "Bad owner or permissions")
# The command provider fails on a stale agent socket, so `gpurig` moves the user's socket to this variable.
AGENT_VARIABLE = "GPURIG_SSH_AUTH_SOCK"
_ALWAYS = {"StrictHostKeyChecking": "yes", "UpdateHostKeys": "no", "ConnectTimeout": "15", "ServerAliveInterval": "30"}
# Overrides the settings that a config may hold for interactive use, which would break a command.
_NO_TERMINAL = {"BatchMode": "yes", "RequestTTY": "no", "RemoteCommand": "none", "ClearAllForwardings": "yes"}
# sshd drops some connections while more than ten are logging in (MaxStartups). ssh prints these errors only before
# the login, so a retry never repeats a request. Any failure of a jump host ends with UNKNOWN.
_REJECTED = re.compile(r"Connection (closed|reset) by (?!UNKNOWN)\S+ port \d+|\w+_exchange_identification: .*")
_RETRY_PAUSES = (0.25, 0.5, 1, 2, 4, 8)
# How long a shared connection outlives its last command.
PERSIST_SECONDS = 180
# A stopped VM's address drops packets, so waiting for ssh's own timeout would delay every start.
PROBE_SECONDS = 5
_MASTER_SECONDS = 2
_CONTROL = ("ssh", "-F", "none")
# In `ssh -G`. The user's own sharing is left to work, and a lingering login must not keep an agent or a display open.
_NOT_SHARED = re.compile(r"^(controlpath|forwardagent|forwardx11) (?!no$|none$)", re.MULTILINE)


@dataclass(frozen=True)
class Access:
    """How to log in to a machine. A field that is None is left to the user's ssh_config, known_hosts and keys."""

    address: str
    port: int | None = None
    user: str | None = None
    host_key: str | None = None
    private_key: str | None = field(default=None, repr=False)
    jump_host: "Access | None" = None

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Access":
        """Reads a machine's `access` output, in which Pulumi has made the port a float."""
        port, jump_host = stored.get("port"), stored.get("jump_host")
        login = {key: stored.get(key) for key in ("user", "host_key", "private_key")}
        return cls(stored["address"], port and int(port), **login, jump_host=jump_host and cls.read(jump_host))


class TimedOut(ConnectionError):
    # What the command had printed by then.
    stdout = ""


class Stream(NamedTuple):
    """A command that is running."""

    process: "subprocess.Popen[bytes]"
    stdout: IO[bytes]
    stderr: IO[bytes]
    # Deletes the key files early. Call it once ssh has logged in.
    remove_keys: Callable[[], None]

    def finish(self) -> subprocess.CompletedProcess[str]:
        """Waits for the command, and returns its status and standard error."""
        self.stdout.close()
        status = self.process.wait()
        self.stderr.seek(0)
        return subprocess.CompletedProcess(self.process.args, status, "", self.stderr.read().decode(errors="replace"))


# The logins that this process shares.
_leases: dict[Access, sharing.Lease] = {}


@dataclass(frozen=True)
class Connection:
    """Runs commands on a machine. Until `share`, each call logs in again. Its key files last only while it runs."""

    access: Access

    @contextmanager
    def command_line(self, terminal: bool = False, options: Sequence[str] = ()) -> Iterator[list[str]]:
        """Yields ssh's arguments, without a remote command. `options` override the defaults: ssh keeps the first."""
        # A login shell should be a new login, and a master would keep forwarded ports after their command has ended.
        if terminal or options or not (lease := self._lease):
            with self._new_login(terminal, options) as ssh:
                yield ssh
            return
        lease.count(1)
        try:
            # If the master has gone, ssh logs in by itself.
            with self._new_login(False, ["-oControlMaster=no", f"-oControlPath={lease.socket}"]) as ssh:
                yield ssh
        except BaseException:
            lease.spoil()
            raise
        lease.count(-1)

    def share(self, name: str, probe: str) -> str | None:
        """Makes all later calls with this access use the connection of this name, which outlives the process.

        Returns the output of `probe`, or None if the machine does not answer. The probe may run twice.
        """
        if earlier := _leases.pop(self.access, None):
            earlier.give_back()
        socket = self._socket_name(name)
        lease = sharing.Lease.take(socket, _CONTROL) if socket else None
        if socket and lease and lease.socket.exists():
            if (printed := self._probe(probe, lease, _MASTER_SECONDS)) is not None:
                return printed
            lease = sharing.Lease.take(socket, _CONTROL)
        return self._probe(probe, lease, PROBE_SECONDS)

    @property
    def is_shared(self) -> bool:
        return self._lease is not None

    def keep_no_longer(self) -> None:
        """Ends the shared connection together with this process."""
        if lease := self._lease:
            lease.end_after_use()

    @property
    def _lease(self) -> sharing.Lease | None:
        return lease if _leases and (lease := _leases.get(self.access)) and lease.is_usable else None

    def _socket_name(self, name: str) -> str | None:
        """Returns a name that also covers the login, and where the user's config leads it. None if that forbids."""
        config = ""
        if not self.access.private_key:
            with self._new_login(False, ["-G"]) as ssh:
                done = capture(ssh, "", None)
            if done.returncode or _NOT_SHARED.search(done.stdout):
                return None
            config = re.sub(r"gpurig-ssh-\w+", "", done.stdout)
        return f"{name}-{hashlib.sha256(ascii([self.access, config]).encode()).hexdigest()[:12]}"

    def _probe(self, command: str, lease: sharing.Lease | None, seconds: int) -> str | None:
        options = []
        if lease:
            lease.count(1)
            options = ["-oControlMaster=auto", f"-oControlPath={lease.socket}", f"-oControlPersist={PERSIST_SECONDS}"]
        with suppress(subprocess.TimeoutExpired), self._new_login(False, options) as ssh:
            # A master and its proxy get none of this process's streams, nor its folder or its Ctrl-C.
            done = subprocess.run(
                [*ssh, command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/" if lease else None,
                start_new_session=bool(lease),
                timeout=seconds,
                check=False,
            )
            if done.returncode == 0:
                if lease:
                    lease.count(-1)
                    _leases[self.access] = lease
                return done.stdout.decode(errors="replace")
        if lease:
            lease.give_back()
        return None

    def _note_end(self, status: int | None) -> None:
        """Gives up the shared connection if ssh was killed, or has lost it."""
        if (lease := self._lease) and status not in range(UNREACHABLE):
            lease.spoil()

    @contextmanager
    def _new_login(self, terminal: bool, options: Sequence[str]) -> Iterator[list[str]]:
        if not shutil.which("ssh"):
            fix = "Install it; Debian calls it openssh-client."
            raise refuse("missing-tool", "ssh", "OpenSSH's client is not installed.", fix)
        agent = ["env", f"SSH_AUTH_SOCK={os.environ[AGENT_VARIABLE]}"] if os.environ.get(AGENT_VARIABLE) else []
        with tempfile.TemporaryDirectory(prefix="gpurig-ssh-") as folder:
            yield [*agent, "ssh", *options, *_arguments(self.access, Path(folder), terminal), "--", self.access.address]

    def run(
        self, command: str, stdin: str | bytes = "", timeout: int | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Returns the command's status and output, or raises TimedOut."""
        with self.command_line() as ssh:
            done = capture([*ssh, command], stdin, timeout)
        self._note_end(done.returncode)
        return done

    @contextmanager
    def popen(self, words: Sequence[str], output: int | None) -> "Iterator[subprocess.Popen[bytes]]":
        """Runs the user's command, or without one a login shell, on this process's standard input."""
        with self.command_line(not words) as ssh, ExitStack() as relay:
            typed = None
            if words and self._lease and os.isatty(0):
                # Job control does not reach a master, which would go on reading the terminal after Ctrl-Z.
                typed = (cat := relay.enter_context(subprocess.Popen(["cat"], stdout=subprocess.PIPE))).stdout
                relay.callback(cat.kill)
            with subprocess.Popen([*ssh, *words], stdin=typed, stdout=output, stderr=output) as one:
                yield one
        self._note_end(one.returncode)

    @contextmanager
    def stream(self, command: str, stdin: bytes | None = None, options: Sequence[str] = ()) -> Iterator[Stream]:
        """Yields the running command, and waits for it afterwards. Without `stdin`, its input is a pipe."""
        with ExitStack() as keys, tempfile.TemporaryFile() as sent, tempfile.TemporaryFile() as errors:
            sent.write(stdin or b"")
            sent.seek(0)
            ssh, pipe = keys.enter_context(self.command_line(options=options)), subprocess.PIPE
            # A line of a long log is 87 kB.
            source, buffer = pipe if stdin is None else sent, 1 << 17
            with subprocess.Popen([*ssh, command], buffer, stdin=source, stdout=pipe, stderr=errors) as one:
                assert one.stdout
                yield Stream(one, one.stdout, errors, keys.close)
        self._note_end(one.returncode)

    def call_json(self, command: str, stdin: bytes, mark: bytes) -> Iterator[Any]:
        """Yields the JSON that follows `mark` on each line that has it. Raises ConnectionError or Refused."""
        for pause in (*_RETRY_PAUSES, None):
            has_replied = False
            with self.stream(command, stdin) as running:
                try:
                    # A line without a newline was cut off when the connection dropped.
                    for line in (line for line in running.stdout if mark in line and line.endswith(b"\n")):
                        has_replied = True
                        yield json.loads(line.partition(mark)[2])
                    done = running.finish()
                finally:
                    running.process.kill()
            if done.returncode == 0:
                return
            # A shutdown may end the remote command before the connection.
            if 0 < done.returncode <= 128:
                raise refuse("machine-error", "machine", f"The request failed on the machine: {last_error_line(done)}.")
            reason = last_error_line(done) if done.stderr.strip() else "the connection was closed"
            if pause is None or has_replied or not _REJECTED.fullmatch(reason):
                raise ConnectionError(reason)
            # Without jitter, the connections that were rejected together would retry together.
            time.sleep(pause * random.uniform(0.5, 1.5))


def end_sharing(prefix: str) -> None:
    """Ends the shared connections whose names start with `prefix`, also those of earlier processes."""
    own = [lease for lease in _leases.copy().values() if lease.socket.name.startswith(prefix)]
    for lease in own:
        if not lease.is_usable:
            lease.give_back()
    # Before the others are given back, since that would cut the sessions of other threads.
    sharing.retire(prefix, _CONTROL)
    for lease in own:
        lease.give_back()


def capture(command: list[str], stdin: str | bytes, timeout: int | None) -> subprocess.CompletedProcess[str]:
    """Runs a program on this computer, like `Connection.run`. Its output, such as a file name, need not be UTF-8."""
    # Sent as bytes, or Windows would change the line endings of a script.
    sent = stdin.encode() if isinstance(stdin, str) else stdin
    try:
        done = subprocess.run(command, input=sent, capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired as late:
        error = TimedOut(f"no answer in {timeout} seconds")
        error.stdout = (late.stdout or b"").decode(errors="replace")
        raise error from None
    stdout, stderr = (data.decode(errors="replace").replace("\r\n", "\n") for data in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(done.args, done.returncode, stdout, stderr)


def last_reply(stdout: str, mark: str) -> dict[str, Any] | None:
    """Returns the JSON of the last whole line that starts with `mark`. Start-up files may print, too."""
    lines = re.findall(rf"^{mark}(.*)\n", stdout, re.MULTILINE)
    return dict(json.loads(lines[-1])) if lines else None


def last_error_line(done: subprocess.CompletedProcess[str]) -> str:
    """Returns the last line of a failed command's stderr, or else its status."""
    return (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1].rstrip(".")


def _arguments(access: Access, folder: Path, terminal: bool) -> list[str]:
    own = [f"-o{name}={value}" for name, value in ssh_options(access, folder, terminal).items()]
    return [*own, *(["-F", "none"] if access.private_key else _files_under_home())]


def ssh_options(access: Access, folder: Path, terminal: bool = True) -> dict[str, Any]:
    """Returns ssh's options, as ssh_config spells them, and writes the key files that they name into `folder`."""
    options: dict[str, Any] = _ALWAYS | ({} if terminal else _NO_TERMINAL)
    options |= {"User": access.user, "Port": access.port}
    if access.host_key:
        replace_file(folder / "known_hosts", f"gpurig {access.host_key}\n".encode())
        known_hosts = _config_path(folder / "known_hosts")
        options |= {"UserKnownHostsFile": known_hosts, "GlobalKnownHostsFile": "none", "HostKeyAlias": "gpurig"}
    if access.private_key:
        replace_file(folder / "key", access.private_key.encode())
        options |= {"IdentityFile": _config_path(folder / "key"), "IdentitiesOnly": "yes", "BatchMode": "yes"}
    if jump_host := access.jump_host:
        (folder / "jump").mkdir(exist_ok=True)
        hop = [part.replace("%", "%%") for part in _arguments(jump_host, folder / "jump", terminal)]
        options["ProxyCommand"] = shlex.join(["ssh", *hop, "-W", "[%h]:%p", "--", jump_host.address])
    return {name: value for name, value in options.items() if value}


def _files_under_home() -> list[str]:
    """Returns options that point ssh at $HOME/.ssh. Unlike other tools, OpenSSH uses the account's home instead."""
    if os.name == "nt":
        return []
    import pwd

    folder = Path.home() / ".ssh"
    if any(account.pw_uid == os.getuid() and Path(account.pw_dir) == folder.parent for account in pwd.getpwall()):
        return []
    found = [f"-oIdentityFile={_config_path(key)}" for key in sorted(folder.glob("id_*")) if not key.suffix]
    found += [f"-oGlobalKnownHostsFile={_config_path(folder / 'known_hosts')} /etc/ssh/ssh_known_hosts"]
    return found + (["-F", str(folder / "config")] if (folder / "config").is_file() else [])


def _config_path(path: Path) -> str:
    return '"' + path.as_posix().replace("%", "%%") + '"'


def explain_failure(access: Access, stderr: str) -> Problem:
    """Returns the problem that explains why ssh could not connect."""
    lines = [line.strip().rstrip(".") for line in stderr.splitlines() if line.strip()]
    specific = [line for line in lines if "UNKNOWN port" not in line] or lines or ["ssh gave no reason"]
    path, address = "network.jumpHost" if access.private_key else "machine.address", access.address
    through = f" through {access.jump_host.address}" if access.jump_host else ""
    if "IDENTIFICATION HAS CHANGED" in stderr:
        fix = "If it was reinstalled, check the new key and put it in known_hosts or hostKey."
        message = f"On the way to {address}{through}, a host key is not the known one."
        return Problem("error", "host-key", path, message, fix)
    if "Host key verification failed" in stderr:
        fix = "Log in once with ssh and check the fingerprint, or give the key as hostKey."
        return Problem("error", "host-key", path, f"On the way to {address}{through}, a host key is not known.", fix)
    fix = "Check that plain ssh connects without a prompt. If your key has a passphrase, load it into ssh-agent."
    return Problem("error", "unreachable", path, f"Could not reach {address}{through}: {specific[-1]}.", fix)
