"""Formats jobs as text."""

import re
import shlex
import time
from collections.abc import Sequence

import typer

from gpurig.base.problems import Problem
from gpurig.cli.output.report import duration, escaped
from gpurig.machine.jobs import Job
from gpurig.state.target import Target

_COMMAND_WIDTH = 70
_NOT_FOUND, _KILLED = 127, 137


def table(found: Sequence[Job], nodes: Sequence[str] = ()) -> list[str]:
    """Returns the lines of the job table. For a cluster, `nodes` says where each job runs."""
    rows = [["JOB", "NAME", "STATE", "STARTED", "TIME", "COMMAND"]]
    for job in found:
        has_status = job.state == "failed" and job.exit_status is not None
        state = (f"failed ({job.exit_status})" if has_status else job.state) + (
            f" {by}" if (by := culprit_suffix(job)) else ""
        )
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(job.started))
        end = time.time() if job.state == "running" else job.ended
        rows.append([str(job.id), job.name, state, started, duration(end - job.started) if end else "", command(job)])
    if nodes:
        rows = [[*row[:2], where, *row[2:]] for row, where in zip(rows, ["NODES", *nodes], strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def command(job: Job) -> str:
    text = escaped(shlex.join(job.command))
    return text if len(text) <= _COMMAND_WIDTH else text[: _COMMAND_WIDTH - 3] + "..."


def culprit_suffix(job: Job) -> str:
    return "" if job.ended_by is None else f"{'on' if job.state == 'failed' else 'by'} node {job.ended_by}"


def describe_state(job: Job) -> str:
    status = "" if job.exit_status is None else f" with status {job.exit_status}"
    how = {
        "running": "is running",
        "waiting": "was interrupted, and starts again at the next boot",
        "succeeded": "succeeded",
        "failed": f"failed{status}",
        "cancelled": "was cancelled",
        "interrupted": "was interrupted: the machine went down, or the job's supervisor was killed",
        "unknown": "was running when last seen, and the machine has stopped since",
    }[job.state]
    if job.ended_by is not None:
        how = {
            "failed": f"failed on node {job.ended_by}{status}, and was cancelled on the others",
            "cancelled": f"was cancelled, since it failed on node {job.ended_by}",
            "interrupted": f"was interrupted: node {job.ended_by} went down, or the others could not reach it",
        }[job.state]
    was_killed = (job.state, job.exit_status) == ("failed", _KILLED)
    return f"Job {job.id} ({job.name}) {how}." + (" It was killed, as when memory runs out." if was_killed else "")


def closing_lines(job: Job) -> list[str]:
    lines = [describe_state(job)] if job.state != "waiting" else []
    if job.exit_status == _NOT_FOUND and re.search(r"[\s=]", job.command[0]):
        lines.append("No shell interprets the command. To use one, write: -- sh -c 'COMMAND'")
    return lines


def exit_status(job: Job) -> int | None:
    """Returns None until the job ends. A cancelled or interrupted job gives 1 even if it exited with 0."""
    return job.exit_status or int(job.state != "succeeded") if job.is_over else None


def reattach_hint(target: Target, which: str | None) -> str:
    arguments = " ".join(filter(None, [target.arguments, which and shlex.quote(which)]))
    return f"`gpurig logs {arguments}` follows it, and `gpurig cancel {arguments}` ends it."


def detached_warning(restart: bool) -> Problem:
    message = "Without sudo or lingering the job is only a detached process, which some hosts end at logout."
    message += " It will not restart after a reboot." if restart else ""
    fix = "Run `loginctl enable-linger` there, or ask its administrator to."
    return Problem("warning", "limitation", "--restart" if restart else "", message, fix)


def print_to_stderr(line: str) -> None:
    typer.echo(line, err=True)
