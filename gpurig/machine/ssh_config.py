"""Writes an ssh config per machine, with its key and pinned host key, so that `ssh NAME`, rsync and editors work."""

import itertools
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpurig.base import paths
from gpurig.base.files import replace_file
from gpurig.base.problems import Refused, refuse
from gpurig.machine import user_ssh_config
from gpurig.remote.ssh import Access, ssh_options
from gpurig.state import State
from gpurig.state.target import Kind, Target

FORMAT = 1
_NAMES_SHOWN = 4
# Characters that some version of ssh treats as special in an Include line, even within quotes.
_SPECIAL_CHARACTERS = r'["\\%*?\[\x00-\x1f\x7f]|\$\{'


@dataclass(frozen=True)
class Entry:
    # What to type after `ssh`.
    name: str
    # None for a host that the user's own config names.
    file: Path | None
    remark: str = ""


def write(target: Target, access: Access, state: State | None = None) -> list[str]:
    """Writes the configs, and returns lines for the user. A failure becomes a line, so `up` and `start` succeed."""
    try:
        entry = write_entry(target, access)
        others = write_workers(target, state) if state else {}
        added = include() if _includes_automatically(target) else []
    except Refused as refused:
        return [f"Plain ssh was not set up: {refused}"]
    except OSError as error:
        return [f"Plain ssh was not set up: {error}."]
    return [*added, *describe(target, entry, others)]


def remove(target: Target) -> None:
    """Deletes the stack's configs. The Include line stays: all stacks share it, and it may match nothing."""
    for folder in (_folder_of(target), *_worker_folders(target)):
        shutil.rmtree(folder, ignore_errors=True)


def write_workers(target: Target, state: State) -> dict[int, Entry]:
    """Writes and returns each worker's entry, by rank. Deletes the entries of nodes that have left the cluster."""
    workers = {node.rank: node.state.access for node in state.nodes[1:] if node.state.access}
    for folder in set(_worker_folders(target)) - {_folder_of(target, rank) for rank in workers}:
        shutil.rmtree(folder, ignore_errors=True)
    return {rank: write_entry(target, access, rank) for rank, access in workers.items()}


def write_entry(target: Target, access: Access, rank: int = 0) -> Entry:
    folder, address = _folder_of(target, rank), access.address
    if odd := re.search(_SPECIAL_CHARACTERS, folder.as_posix()):
        message = f"An ssh config cannot name a folder with {odd[0]!r} in its path."
        raise refuse("unsupported", "GPURIG_HOME", message, "Set it to another folder, or use `gpurig ssh`.")
    _require_safe_values(access)
    if target.is_host and user_ssh_config.file_defining_host(address, user_ssh_config.path(), folder / "config"):
        # ssh would not apply that Host's settings to an entry of ours.
        shutil.rmtree(folder, ignore_errors=True)
        login = f"{access.user}@{address}" if access.user else address
        return Entry(f"-p {access.port} {login}" if access.port else login, None)
    folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    folder.mkdir(exist_ok=True, mode=0o700)
    name, remark = _free_name(target, access, rank)
    options = {"HostName": address} | ssh_options(access, folder)
    if not target.is_host:
        # A proxy under the user's `Host *` would arrive from an address that the firewall does not know.
        options.setdefault("ProxyCommand", "none")
    lines = [f"# Written by gpurig, format {FORMAT}. It is rewritten by up, start and ssh-config.", f"Host {name}"]
    lines += [f"  {option} {value}" for option, value in options.items()]
    replace_file(folder / "config", os.fsencode("\n".join(lines) + "\n"))
    return Entry(name, folder / "config", remark)


def is_included() -> bool:
    return user_ssh_config.includes(_pattern())


def include() -> list[str]:
    """Adds the Include line to the user's config, unless it is there."""
    if is_included():
        return []
    try:
        user_ssh_config.add_include(_pattern())
    except OSError as error:
        fix = f"Put this line at its top: {user_ssh_config.include_line(_pattern())}"
        raise refuse("local-error", str(user_ssh_config.path()), f"{error.strerror}.", fix) from None
    _included_marker().touch()
    return [f"Added one Include line at the top of {user_ssh_config.path()}."]


def describe(target: Target, entry: Entry, workers: Mapping[int, Entry]) -> list[str]:
    entries = [entry, *workers.values()]
    remarks = [one.remark for one in entries if one.remark]
    if names := [one.name for one in entries[1:]]:
        listed = ", ".join(names if len(names) <= _NAMES_SHOWN else [names[0], "...", names[-1]])
        remarks.append(f"For ssh, the head is {entry.name}, and the other nodes are {listed}.")
    if not any(one.file for one in entries) or is_included():
        return [*remarks, f"`ssh {entry.name}` connects, as do rsync and VS Code."]
    return [*remarks, f"For `ssh {entry.name}`, rsync and VS Code, run `gpurig ssh-config {target.arguments}` once."]


def _includes_automatically(target: Target) -> bool:
    """Returns whether `up` adds the Include line: only for a real cloud, the default GPURIG_HOME, and only once."""
    is_real = not (target.is_local or target.is_host)
    return is_real and not os.environ.get("GPURIG_HOME") and not _included_marker().exists()


def _free_name(target: Target, access: Access, rank: int) -> tuple[str, str]:
    """Returns an unused host name, and a remark if it is not the stack's. Our entry would shadow the user's."""
    # A program's machine has slashes in its name, which rsync would take for a path, and may have any other character.
    plain = re.sub(r"[^\w.-]", "-", target.name.replace("/", "."), flags=re.ASCII)
    wanted = plain + (f".node{rank}" if rank else "") + (".rehearsal" if target.kind == Kind.REHEARSAL else "")
    own = _folder_of(target, rank) / "config"
    configs = [user_ssh_config.path(), *_root().glob("*/config")]

    def holder(name: str) -> Path | str | None:
        if access.jump_host and name == access.jump_host.address:
            return "network.jumpHost"
        return next(filter(None, (user_ssh_config.file_defining_host(name, config, own) for config in configs)), None)

    if not (taken := holder(wanted)):
        return wanted, ""
    others = itertools.chain([f"gpurig.{wanted}"], (f"gpurig{number}.{wanted}" for number in range(2, 10)))
    name = next((name for name in others if not holder(name)), f"gpurig.{wanted}")
    return name, f"{taken} already has a host {wanted}, so this machine is {name}."


def _require_safe_values(access: Access) -> None:
    """Refuses an odd address or user. Others may write to the state, and an injected line could run a command."""
    for key, value in (("address", access.address), ("user", access.user)):
        if not re.fullmatch(r"[\w:][\w.:@-]*", str(value or "none"), re.ASCII):
            message = f"{value!r} cannot be written into an ssh config."
            raise refuse("stored-data", f"machine.{key}", message, "Run `gpurig up`.")
    if jump_host := access.jump_host:
        _require_safe_values(jump_host)


def _root() -> Path:
    return paths.home() / "ssh"


def _pattern() -> Path:
    return _root() / "*" / "config"


def _included_marker() -> Path:
    return _root() / "included"


def _folder_of(target: Target, rank: int = 0) -> Path:
    # A stack's name may contain a dot, but never a plus sign.
    return _root() / (f"{target.kind}-{target.key}" + (f"+{rank}" if rank else ""))


def _worker_folders(target: Target) -> list[Path]:
    return list(_root().glob(f"{_folder_of(target).name}+*"))
