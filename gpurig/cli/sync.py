"""`gpurig sync`: copies a folder to the machine, or back."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from gpurig.base.problems import Problem, refuse
from gpurig.cli.options import (
    AsJson,
    OneNode,
    Overrides,
    Rehearsal,
    StackOrMachine,
    Yes,
    need_terminal_or_yes,
)
from gpurig.cli.output.each_node import for_each_node
from gpurig.cli.output.report import Report, escaped, reporting
from gpurig.cli.running import ssh_errors
from gpurig.cli.targets import target_of
from gpurig.engine.reading import daily_state
from gpurig.machine.jobs import folder_of
from gpurig.machine.sync.choose import Choice, Walk
from gpurig.machine.sync.copying import Copying
from gpurig.machine.sync.guarded import what_is_guarded
from gpurig.machine.sync.ignore import Parts, parse
from gpurig.machine.sync.install import install_local
from gpurig.machine.sync.local import LocalFolder
from gpurig.machine.sync.project import code_folder, copied_top
from gpurig.machine.sync.record import Record
from gpurig.machine.sync.remote import RemoteFolder, Shell, shell
from gpurig.machine.sync.rsync import Transfer, require_rsync
from gpurig.plan import PREFIXES
from gpurig.remote.ssh import Connection
from gpurig.state import Node, State
from gpurig.state.nodes import access_to, chosen_nodes
from gpurig.state.target import Target

_NAMES_SHOWN = 5
_SOURCE_HELP = "A folder or a file; with --pull, relative to the project. Default: the current folder."
_DESTINATION_HELP = "A folder. Default: /data/NAME, or ~/NAME without a data disk; NAME is the local folder's name."
_INCLUDE_HELP = "Also copy this name or pattern, even a .env, a key or a virtual environment. Repeatable."


@dataclass(frozen=True)
class SyncRequest:
    source: str | None = None
    destination: str | None = None
    pull: bool = False
    delete: bool = False
    dry_run: bool = False
    overwrite: bool = False
    no_ignore: bool = False
    yes: bool = False
    node: int | None = None
    include: Sequence[str] = ()
    # Copies nothing if the folder is on the machine already.
    only_new: bool = False
    # Names no file, and says nothing if there was nothing to copy.
    is_brief: bool = False
    # The folder on the machine at which a pulled relative path starts, if not the current folder's copy.
    base: str | None = None


@dataclass(frozen=True)
class Ends:
    local: LocalFolder
    remote: RemoteFolder
    # The file's name, if the source is a single file.
    only: str | None = None


def sync(
    stack: StackOrMachine,
    source: Annotated[str | None, typer.Argument(metavar="[SOURCE]", help=_SOURCE_HELP)] = None,
    destination: Annotated[str | None, typer.Argument(metavar="[DESTINATION]", help=_DESTINATION_HELP)] = None,
    pull: Annotated[bool, typer.Option("--pull", help="Copy from the machine; the defaults swap.")] = False,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete previously synced files that are gone from the source.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only say what would happen.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Also replace, or delete, what was made or edited at the destination.")
    ] = False,
    no_ignore: Annotated[bool, typer.Option("--no-ignore", help="Also copy files that .gitignore lists.")] = False,
    include: Annotated[list[str] | None, typer.Option("--include", metavar="NAME", help=_INCLUDE_HELP)] = None,
    yes: Yes = False,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: OneNode = None,
) -> None:
    """Copy a folder to the machine or every node, or back with --pull. Skips keys and what .gitignore lists."""
    if "" in (source, destination):
        raise typer.BadParameter("it is empty, as an unset variable would be", param_hint="SOURCE or DESTINATION")
    if delete and not dry_run:
        need_terminal_or_yes(yes)
    # Results are what .gitignore usually lists, so whoever names a path wants all of it.
    no_ignore |= pull and source not in (None, ".") and not str(source).startswith(("/", "~"))
    request = SyncRequest(source, destination, pull, delete, dry_run, overwrite, no_ignore, yes, node, include or ())
    lists: dict[str, list[str]] = {key: [] for key in ("copied", "deleted", "kept", "conflicts", "ignored", "private")}
    with reporting(as_json, source=None, destination=None, **lists) as report:
        sync_nodes(target_of(stack, overrides, rehearsal, report), request, report)


def sync_nodes(target: Target, request: SyncRequest, report: Report, known: State | None = None) -> None:
    require_rsync()
    if not request.pull and not _local_path(request.source).exists():
        message = "There is no such file or folder here."
        raise refuse("not-found", str(request.source), message, "To fetch it, add --pull.")
    if not (request.pull or request.source) and Path.home().resolve().is_relative_to(_local_path(None)):
        message = "This would copy your whole home folder, keys included."
        raise refuse("insecure", "SOURCE", message, "Name the folder to copy.")
    state = known or daily_state(target)
    is_cluster, parent = len(state.nodes) > 1, usual_parent(state)

    def sync_node(node: Node, node_report: Report) -> None:
        access = access_to(target, node)
        with ssh_errors(target, access, node.rank if is_cluster else None), shell(Connection(access)) as machine:
            key = record_key(target, node.rank)
            ends = find_ends(_in_project(request, target, machine, parent, key), machine, parent)
            if not (request.source if request.pull else request.destination):
                _require_no_bucket_at(ends.remote.path, target)
            if not (request.only_new and ends.remote.exists):
                _ensure_rsync(machine, target, node_report)
                if request.is_brief and not (request.pull or ends.remote.exists):
                    node_report.say(f"Copying {escaped(str(ends.local.path))} to the machine.")
                transfer(request, ends, node_report, key)
            if not (request.pull or request.dry_run or (ends.only and not request.only_new)):
                _install(machine, target, node.state, ends, node_report)

    # A pull reads from one node only, because several nodes' files would overwrite each other.
    nodes = chosen_nodes(target, state, (request.node or 0) if request.pull else request.node)
    if is_cluster:
        asks = request.delete and not (request.yes or request.dry_run)
        for_each_node(nodes, report, sync_node, together=not asks)
    else:
        sync_node(nodes[0], report)


def usual_parent(state: State) -> str:
    return "/data" if state.mounts_data_disk else "~"


def record_key(target: Target, rank: int) -> str:
    return f"{target.key} {target.kind} {rank}"


def _in_project(request: SyncRequest, target: Target, machine: Shell, parent: str, key: str) -> SyncRequest:
    """Returns the request with the paths that the project's copy on the machine gives it."""
    typed = _remote_path(request.source)
    is_relative = request.pull and typed and not typed.startswith(("/", "~"))
    if not (is_relative or not (request.source or request.destination)):
        return request
    here = _local_path(None)
    top = copied_top(here, target.file, machine, parent, key) or here
    there = str(PurePosixPath(parent, top.name, here.relative_to(top)))
    if not typed:
        if here == top or not machine.look(f"{parent}/{top.name}").kind:
            return request
        return replace(request, source=there, destination=".") if request.pull else replace(request, destination=there)
    # Without a data disk, the project's own name leads to its copy from the home folder.
    if parent == "~" and PurePosixPath(typed).parts[:1] == (top.name,) and machine.look(typed).kind:
        return request
    for local, remote in ((here, request.base or there), (top, f"{parent}/{top.name}")):
        if kind := machine.look(f"{remote}/{typed}").kind:
            same = Path(os.path.normpath(local / typed))
            folder = str(same if kind == "folder" else same.parent) if same.is_relative_to(top) else None
            return replace(request, source=f"{remote}/{typed}", destination=request.destination or folder)
    is_in_home = not request.base and machine.look(typed).kind
    return request if is_in_home else replace(request, source=f"{request.base or there}/{typed}")


def _require_no_bucket_at(folder: str, target: Target) -> None:
    """Refuses a project whose usual place on the machine is a mount, since it would be copied into the bucket."""
    buckets = target.file.config.get("gpurig:buckets")
    if isinstance(buckets, dict) and PurePosixPath(folder) in map(PurePosixPath, map(str, buckets)):
        message = "This is also where the folder here would be copied."
        raise refuse("conflict", f"buckets.{folder}", message, "Mount the bucket under /mnt, or name both folders.")


def _install(machine: Shell, target: Target, state: State, ends: Ends, report: Report) -> None:
    spec = None
    if target.component and target.file.problems:
        # An earlier release recorded no sections.
        return
    # A mistake in the stack file must not keep the files from being copied.
    with report.warning_of_refusals():
        spec = target.file.spec
    if spec:
        folders = (code_folder(target.file), ends.local.path, ends.remote.path)
        report.say_each(install_local(machine, folder_of(state) or PREFIXES, spec, *folders))


def find_ends(request: SyncRequest, machine: Shell, parent: str) -> Ends:
    only = None
    if request.pull:
        local = _local_path(request.destination)
        found = machine.look(_remote_path(request.source) or f"{parent}/{local.name}")
        remote = PurePosixPath(found.path)
        if found.kind is None:
            fix = "Name a path within the project, or one that starts with / or ~/."
            raise refuse("not-found", found.path, "The machine has no such file or folder.", fix)
        if found.kind == "file":
            only, remote = remote.name, remote.parent
        elif request.source and not request.destination and remote.name != local.name:
            local /= remote.name
        typed, home = request.destination, Path.home().resolve().as_posix()
    else:
        local = _local_path(request.source)
        if not local.is_dir():
            only, local = local.name, local.parent
        found = machine.look(_remote_path(request.destination) or f"{parent}/{local.name}")
        remote = PurePosixPath(found.path)
        typed, home = _remote_path(request.destination), found.home
    destination = str(local if request.pull else remote)
    if local.is_file() if request.pull else found.kind == "file":
        message = "This is a file, but the destination must be a folder."
        raise refuse("usage", destination, message, "Name the folder to copy into.")
    # Check the path as typed too, because /data may be a symlink.
    for path in (destination, typed) if request.delete else ():
        if path and path[0] == "/" and (what := what_is_guarded(PurePosixPath(path), PurePosixPath(home))):
            raise refuse("data-loss", destination, f"--delete would empty {what}.", "Name your project's own folder.")
    return Ends(LocalFolder(local), RemoteFolder(machine, str(remote), found.kind is not None), only)


def transfer(request: SyncRequest, ends: Ends, report: Report, machine: str = "") -> None:
    """Copies and deletes the chosen files. `machine` keeps this machine's sync record apart from others."""
    source, destination = (ends.remote, ends.local) if request.pull else (ends.local, ends.remote)
    report.fields |= {"source": str(source.path), "destination": str(destination.path)}
    choice = _choose(request, ends)
    report.fields |= {"ignored": _names(sorted(choice.ignored + choice.private)), "private": _names(choice.private)}
    if choice.clashes:
        message = f"A folder on one side is a file or a link on the other: {_few(_names(choice.clashes))}."
        fix = "Rename or remove one of them, or add it to .gitignore."
        raise refuse("conflict", str(destination.path), message, fix)
    files = _names([path for path in choice.copy if path not in choice.folders])
    extra = _names([path for path in choice.extra if path not in choice.folders])
    if extra and not files:
        message = f"The source has no file to copy, so --delete would empty {escaped(str(destination.path))}."
        fix = "Check the folder's name. To empty the destination, use rm."
        raise refuse("data-loss", str(source.path), message, fix)

    copying = _prepare(request, ends, machine)
    to_delete = copying.deletable(extra)
    if to_delete and not (request.yes or request.dry_run):
        typer.echo("\n".join(map(escaped, to_delete)), err=True)
        if not typer.confirm(f"Delete these {len(to_delete)} from {destination.path}?", err=True):
            raise refuse("cancelled", "--delete", "Nothing was changed.")
        # A file may have been edited while the prompt waited.
        to_delete = copying.deletable(to_delete)
    # Delete before copying: on a Mac, a name that differs only in case is the same file as the new copy.
    if not request.dry_run:
        folders = [path for path in reversed(choice.extra) if path in choice.folders]
        destination.delete([(name,) for name in to_delete], folders)
        copying.record.update(dict.fromkeys(to_delete))
    report.fields |= {"deleted": to_delete, "copied": []}
    report.say_each(f"delete {escaped(name)}" for name in to_delete)
    for name in copying.copy(files, _names([path for path in choice.copy if path in choice.folders])):
        report.fields["copied"].append(name)
        if not request.is_brief:
            report.say(escaped(name))
    report.fields["copied"].sort()
    if not (request.pull or request.dry_run or ends.only):
        copying.record.note_whole()
    theirs = sorted({*extra, *copying.having("theirs")}.difference(to_delete))
    _summarise(request, choice, theirs, copying.having("conflict"), report, copying.is_new or not request.is_brief)


def _choose(request: SyncRequest, ends: Ends) -> Choice:
    if ends.only:
        return Choice(copy=[(ends.only,)])
    source, destination = (ends.remote, ends.local) if request.pull else (ends.local, ends.remote)
    included = parse("\n".join(re.sub(r"^\./", "/", pattern) for pattern in request.include), 0)
    options = request.pull, request.delete, request.no_ignore, included, PurePosixPath(source.path).parts[1:]
    return Walk(source.list, destination.list, ends.local.repository(), *options).choose()


def _prepare(request: SyncRequest, ends: Ends, machine: str) -> Copying:
    local, remote = ends.local, ends.remote
    is_new = not (local.path.exists() and remote.exists)
    if is_new and not request.dry_run:
        local.path.mkdir(parents=True, exist_ok=True)
        remote.shell.run('mkdir -p "$1"', remote.path)
    # Resolve the remote path again, because only an existing folder's symlinks can be resolved.
    record = Record(machine, local.path, remote.shell.look(remote.path).path)
    rsync = Transfer(remote.shell.connection, local.path, remote.path, request.pull, remote.shell.greets)
    source, destination = (remote, local) if request.pull else (local, remote)
    return Copying(source, destination, rsync, record, request.dry_run, request.overwrite, is_new)


def _summarise(
    request: SyncRequest, choice: Choice, theirs: list[str], conflicts: list[str], report: Report, tells_of_rest: bool
) -> None:
    fields = report.fields
    fields |= {"kept": sorted(theirs + conflicts), "conflicts": conflicts}
    copied, deleted = ("Would copy", "delete") if request.dry_run else ("Copied", "deleted")
    count, place = len(fields["copied"]), "here" if request.pull else "on the machine"
    summary = f"{copied} {count} file{'s' * (count != 1)} to {escaped(fields['destination'])} {place}"
    if count or request.pull or not request.is_brief:
        report.say(summary + (f", and {deleted} {len(fields['deleted'])}." if request.delete else "."))
    if tells_of_rest and choice.ignored:
        report.say(f"Ignored: {_few(_names(choice.ignored))}. `gpurig sync --no-ignore` copies them too.")
    if tells_of_rest and choice.private:
        how = "`gpurig sync --include NAME` copies one"
        report.say(f"Left out as credentials or environments: {_few(fields['private'])}. {how}.")
    if theirs and (request.pull or not request.is_brief):
        message = f"These were made or edited {place}, and were kept: {_few(theirs)}."
        fix = f"A sync {'without' if request.pull else 'with'} --pull copies them over; --overwrite discards them."
        report.note([Problem("warning", "conflict", "", message, fix)])
    if conflicts:
        # An error, so that `sync && run` does not run a file that lacks the edit.
        message = f"These were edited on both sides, or never synced between them, and were kept: {_few(conflicts)}."
        fix = f"Merge them, or choose another DESTINATION; `gpurig sync --overwrite` discards the versions {place}."
        report.note([Problem("error", "conflict", "", message, fix)])


def _ensure_rsync(machine: Shell, target: Target, report: Report) -> None:
    if machine.has_rsync():
        return
    if target.is_host:
        fix = "Install it there, or ask its administrator to."
        raise refuse("missing-tool", "rsync", "The host has no rsync.", fix)
    report.say("Installing rsync on the machine.")
    machine.install_rsync()


def _local_path(typed: str | None) -> Path:
    return Path(os.path.expanduser(typed or ".")).resolve()  # noqa: PTH111, which raises on an unknown ~user


def _remote_path(typed: str | None) -> str | None:
    """Returns the path with the local home folder turned back into ~, undoing the local shell's expansion."""
    home = Path.home()
    if typed and home.name and PurePosixPath(typed).is_relative_to(home):
        return f"~/{PurePosixPath(typed).relative_to(home)}"
    return typed


def _names(paths: Sequence[Parts]) -> list[str]:
    return ["/".join(path) for path in paths]


def _few(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(escaped, names[:_NAMES_SHOWN])) + (f" and {more} more" if more > 0 else "")
