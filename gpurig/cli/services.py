"""The part of `up`, `start` and `logs` that concerns the stack's services."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpurig.base.problems import Problem, Refused
from gpurig.cli.output.findings import show_causes
from gpurig.cli.output.remote_output import RemoteOutput
from gpurig.cli.output.report import Report, printable
from gpurig.cli.project_copy import bring_folder
from gpurig.cli.running import ssh_errors
from gpurig.machine import services
from gpurig.machine.sync.project import code_folder, source_folders
from gpurig.state import State
from gpurig.state.target import Kind, Target

_LINES_SHOWN = 15


def with_services(target: Target, state: State, report: Report, verify: Mapping[str, Any]) -> dict[str, Any]:
    """Starts the services after an update, and returns its verify report with their health as it is now."""
    if not (now := {check["name"]: check for check in _start(target, state, report)}):
        return dict(verify)
    checks = list(({check["name"]: check for check in verify["checks"]} | now).values())
    # A cluster's status also covers its workers, whose checks are not listed.
    others = [check for check in verify["checks"] if check["name"] not in now]
    was_theirs = verify["status"] == "verified" or any(check["status"] != "passed" for check in verify["checks"])
    is_verified = was_theirs and all(check["status"] == "passed" for check in (*others, *now.values()))
    return {**verify, "status": "verified" if is_verified else "not verified", "checks": checks}


def wait_for_services(target: Target, state: State, report: Report) -> None:
    """Waits until the services of a machine that has just started are healthy, and shows their checks."""
    checks = _start(target, state, report)
    report.table([check["name"], check["status"], check["detail"]] for check in checks)


def show_log(target: Target, state: State, name: str, report: Report, follows: bool, tail: int | None) -> bool:
    """Streams a service's log, and with `follows` goes on until Ctrl-C. Returns False if no service has the name."""
    if not state.access or name not in services.ports_of(state):
        return False
    output = RemoteOutput(report)
    try:
        with ssh_errors(target, state.access, None), suppress(KeyboardInterrupt):
            # The JSON is printed at the end, and a service has none.
            for data in services.read_log(state, name, follows and not report.as_json, tail):
                output.write(False, data)
    finally:
        output.close()
    return True


def _start(target: Target, state: State, report: Report) -> list[dict[str, str]]:
    """Returns a check for each service, or raises Refused for the first that does not become healthy."""
    if not (state.access and services.ports_of(state)):
        return []
    project, checks = _project_of(target), []
    with ssh_errors(target, state.access, None):
        _bring_project(target, state, project, report)
        for one, lines in services.start_services(state, project.name, lambda line: report.say(printable(line))):
            if one.state == "failed":
                from gpurig.doctor.log import diagnose  # slow to load, and every `logs` imports this module

                report.say_each(f"  | {printable(line)}" for line in lines[-_LINES_SHOWN:])
                show_causes(report, diagnose("\n".join(lines)))
                raise Refused([_failure(target, one)])
            status = "passed" if one.state == "healthy" else "not verified"
            checks.append({"name": f"service-{one.name}", "status": status, "detail": printable(one.detail)})
    return sorted(checks, key=lambda check: check["name"])


def _project_of(target: Target) -> Path:
    """Returns the local folder whose copy on the machine is the services' default folder."""
    folder = code_folder(target.file)
    with suppress(Refused):
        sources = source_folders(target.file)
        if target.file.spec.software.project and sources and folder not in sources:
            return sources[0]
    return folder


def _bring_project(target: Target, state: State, project: Path, report: Report) -> None:
    """Copies the project to a machine that lacks it, if a service needs one of its files."""
    lacking = [path for one in services.list_after_boot(state) for path in one.lacks if not path.startswith(("/", "~"))]
    is_users = not (target.file.is_shipped or Path.home().resolve().is_relative_to(project))
    if is_users and any((project / path).exists() for path in lacking):
        bring_folder(target, state, report, project)


def _failure(target: Target, service: services.ServiceState) -> Problem:
    message = f"It did not become healthy: {printable(service.detail)}."
    fix = (
        f"`gpurig logs {target.arguments} {service.name}` shows its output. Mend the cause, copy changed files with "
        f"`gpurig sync {target.arguments}`, and run `{target.up_command}`."
    )
    billed = " The machine is running, and is billed." * (target.kind == Kind.BACKEND and not target.is_host)
    return Problem("error", "machine-error", f"services.{service.name}", message, fix + billed)
