"""OpenSSH, always against a known host key: with the stack's own key, or with the user's config and keys."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpurig.base.files import replace_file
from gpurig.base.problems import Problem, refuse

UNREACHABLE = 255
# The command provider fails on a stale agent socket, so `gpurig` hides the user's from it under this name.
AGENT_VARIABLE = "GPURIG_SSH_AUTH_SOCK"
_ALWAYS = {"StrictHostKeyChecking": "yes", "UpdateHostKeys": "no", "ConnectTimeout": "15", "ServerAliveInterval": "30"}
# What a config may hold for interactive use, and what would break a command.
_NO_TERMINAL = {"BatchMode": "yes", "RequestTTY": "no", "RemoteCommand": "none", "ClearAllForwardings": "yes"}


@contextmanager
def ssh_command(access: Mapping[str, Any], terminal: bool = True, first: Sequence[str] = ()) -> Iterator[list[str]]:
    """Yields a command line to which a remote command can be added. The key is on disk only meanwhile.

    Options in `first` beat the usual ones, since ssh keeps the first value that it is given.
    """
    if not shutil.which("ssh"):
        raise refuse("ssh", "OpenSSH's client is not installed.", "Install it; Debian calls it openssh-client.")
    agent = ["env", f"SSH_AUTH_SOCK={os.environ[AGENT_VARIABLE]}"] if os.environ.get(AGENT_VARIABLE) else []
    with tempfile.TemporaryDirectory(prefix="gpurig-ssh-") as folder:
        yield [*agent, "ssh", *first, *_arguments(access, Path(folder), terminal), "--", access["address"]]


def run_command(
    access: Mapping[str, Any], command: str, stdin: str = "", seconds: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Raises ConnectionError once `seconds` have passed. A file's name or a log need not be UTF-8."""
    with ssh_command(access, terminal=False) as ssh:
        try:
            # As bytes, or Windows would change the line endings of a script.
            done = subprocess.run(
                [*ssh, command], input=stdin.encode(), capture_output=True, timeout=seconds, check=False
            )
        except subprocess.TimeoutExpired:
            raise ConnectionError(f"no answer in {seconds} seconds") from None
    stdout, stderr = (data.decode(errors="replace").replace("\r\n", "\n") for data in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(done.args, done.returncode, stdout, stderr)


def last_words(done: subprocess.CompletedProcess[str]) -> str:
    """Of a command that failed."""
    return (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1].rstrip(".")


def _arguments(access: Mapping[str, Any], folder: Path, terminal: bool) -> list[str]:
    own = [f"-o{name}={value}" for name, value in ssh_options(access, folder, terminal).items()]
    return [*own, *(["-F", "none"] if access.get("private_key") else _files_under_home())]


def ssh_options(access: Mapping[str, Any], folder: Path, terminal: bool = True) -> dict[str, Any]:
    """As ssh_config spells them. The keys that they name are written into `folder`."""
    options: dict[str, Any] = _ALWAYS | ({} if terminal else _NO_TERMINAL)
    options |= {"User": access.get("user"), "Port": access.get("port") and int(access["port"])}
    if access.get("host_key"):
        replace_file(folder / "known_hosts", f"gpurig {access['host_key']}\n".encode())
        options |= {
            "UserKnownHostsFile": _config_path(folder / "known_hosts"),
            "GlobalKnownHostsFile": "none",
            "HostKeyAlias": "gpurig",
        }
    if access.get("private_key"):
        replace_file(folder / "key", access["private_key"].encode())
        options |= {"IdentityFile": _config_path(folder / "key"), "IdentitiesOnly": "yes", "BatchMode": "yes"}
    if jump_host := access.get("jump_host"):
        (folder / "jump").mkdir(exist_ok=True)
        hop = [part.replace("%", "%%") for part in _arguments(jump_host, folder / "jump", terminal)]
        options["ProxyCommand"] = shlex.join(["ssh", *hop, "-W", "[%h]:%p", "--", jump_host["address"]])
    return {name: value for name, value in options.items() if value}


def _files_under_home() -> list[str]:
    """OpenSSH looks in the account's home whatever $HOME says, unlike every other tool that a user will compare."""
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


def explain_failure(access: Mapping[str, Any], status: int, stderr: str) -> Problem | None:
    """Why ssh did not get in, if that is what happened."""
    if status != UNREACHABLE:
        return None
    lines = [line.strip().rstrip(".") for line in stderr.splitlines() if line.strip()]
    telling = [line for line in lines if "UNKNOWN port" not in line] or lines or ["ssh gave no reason"]
    path, address = "network.jumpHost" if access.get("private_key") else "machine.address", access["address"]
    through = f" through {access['jump_host']['address']}" if access.get("jump_host") else ""
    if "IDENTIFICATION HAS CHANGED" in stderr:
        fix = "If it was reinstalled, check the new key and put it in known_hosts or hostKey."
        return Problem("error", path, f"On the way to {address}{through}, a host key is not the known one.", fix)
    if "Host key verification failed" in stderr:
        fix = "Log in once with ssh and check the fingerprint, or give the key as hostKey."
        return Problem("error", path, f"On the way to {address}{through}, a host key is not known.", fix)
    fix = "Check that plain ssh gets in without a prompt; load a key that has a passphrase into ssh-agent."
    return Problem("error", path, f"Could not reach {address}{through}: {telling[-1]}.", fix)
