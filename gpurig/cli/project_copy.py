"""Keeps the project's copy on the machine current for `up` and `run`, and fetches a job's results from it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gpurig.base.problems import Problem, Refused
from gpurig.cli.output.report import Report, escaped
from gpurig.cli.running import ssh_errors
from gpurig.cli.sync import SyncRequest, record_key, sync_nodes, usual_parent
from gpurig.machine.jobs import Job
from gpurig.machine.sync.project import copied_top, project_around, source_folders
from gpurig.machine.sync.remote import shell
from gpurig.remote.ssh import Connection
from gpurig.state import State
from gpurig.state.nodes import access_to, chosen_nodes
from gpurig.state.target import Target


class _Aside(Report):
    """Prints to standard error, and keeps its problems and fields from the command's own report."""

    def __init__(self) -> None:
        super().__init__(as_json=True)

    def note(self, problems: Iterable[Problem]) -> None:
        self.problems += problems


def bring_source(target: Target, state: State, report: Report) -> None:
    """Copies the user's source to a machine that lacks it, and installs it in any environment that lacks it."""
    for top in source_folders(target.file) if state.access else ():
        bring_folder(target, state, report, top)


def bring_folder(target: Target, state: State, report: Report, folder: Path) -> None:
    """Copies the folder to a machine that lacks it."""
    sync_nodes(target, SyncRequest(str(folder), only_new=True, is_brief=True), own := _Aside(), state)
    report.note(own.problems)


def send_project(target: Target, state: State, report: Report, node: int | None, copies: bool) -> str:
    """Copies the project. Returns where the current folder's copy is, within /data or the home folder."""
    here = Path.cwd().resolve()
    if (top := project_around(here, target.file)) != here:
        first = chosen_nodes(target, state, node)[0]
        with ssh_errors(target, access := access_to(target, first), node), shell(Connection(access)) as machine:
            top = copied_top(here, target.file, machine, usual_parent(state), record_key(target, first.rank))
    folders = [top] if top else []
    # A mistake in the stack file must not keep a job from running.
    with suppress(Refused):
        folders += [one for one in source_folders(target.file) if not (top and one.is_relative_to(top))]
    for folder in folders if copies else ():
        own = _Aside()
        try:
            sync_nodes(target, SyncRequest(str(folder), node=node, is_brief=True), own, state)
        except Refused as refused:
            if any(problem.code in ("unreachable", "host-key", "stopped") for problem in refused.problems):
                raise
            own.note(refused.problems)
        if any(problem.severity == "error" for problem in own.problems):
            raise Refused(replace(one, fix=f"{one.fix} `run --no-sync` copies nothing.") for one in own.problems)
        report.note(own.problems)
    return str(PurePosixPath(top.name, here.relative_to(top))) if top else here.name


def fetch_results(
    target: Target, state: State, report: Report, node: int | None, job: Job, paths: Sequence[str]
) -> list[str]:
    """Pulls each path, and returns the files that were written here."""
    written: list[str] = []

    def pull(path: str, destination: str | None = None) -> _Aside:
        request = SyncRequest(
            path, destination, pull=True, no_ignore=path != ".", node=node, is_brief=True, base=job.workdir
        )
        own = _Aside()
        try:
            sync_nodes(target, request, own, state)
        except Refused as refused:
            own.note(refused.problems)
        written.extend(str(Path(own.fields["destination"], name)) for name in own.fields.get("copied", ()))
        return own

    for path in paths:
        own = pull(path)
        if own.fields.get("conflicts"):
            # The machine may be about to stop, so both versions are kept here.
            aside = str(Path(own.fields["destination"], f"job-{job.id}"))
            message = f"Files of the same names here differ, and were kept. The job's own are in {escaped(aside)}."
            report.note([Problem("warning", "conflict", path, message)])
            own = pull(path, aside)
        # A job that has failed keeps its own exit status.
        report.note(one if job.state == "succeeded" else replace(one, severity="warning") for one in own.problems)
    return written
