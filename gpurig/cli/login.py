"""What `ssh` and `ssh-config` do and say."""

import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import IO, Any

from gpurig.base.problems import Refused
from gpurig.cli.kept_output import KeptOutput
from gpurig.cli.report import Report
from gpurig.cli.running import access_of, node_unreachable, state_of, unreachable
from gpurig.config.stackfile import StackFile
from gpurig.machine import ssh_config
from gpurig.remote.ssh import UNREACHABLE, explain_failure, ssh_command
from gpurig.state.nodes import access_to, chosen_nodes, of_node
from gpurig.state.target import Target


def ssh(file: StackFile, report: Report, rehearsal: bool, command: list[str], node: int = 0) -> None:
    target = Target.of(file, rehearsal)
    with ssh_command(access_of(target, node), terminal=not command) as connect:
        whole = [*connect, *command]
        status = _captured(whole, report) if report.as_json else subprocess.run(whole, check=False).returncode
    report.fields["exit_status"] = status
    if status == UNREACHABLE and not target.is_host:
        message = "ssh may not have reached the machine."
        problem = node_unreachable(target, node, message) if node else unreachable(target, message)
        report.note([replace(problem, severity="warning")])


def _captured(command: list[str], report: Report) -> int:
    kept = KeptOutput()

    def keep(is_stderr: bool, stream: IO[bytes] | None) -> None:
        while stream and (data := stream.read(1 << 16)):
            kept.add(is_stderr, data)

    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe) as process, ThreadPoolExecutor() as pool:
        try:
            list(pool.map(keep, (False, True), (process.stdout, process.stderr)))
            status = process.wait()
        finally:
            process.kill()
    kept.put_in(report)
    return status


def configure(target: Target, report: Report, include: bool) -> None:
    state = state_of(target)
    entry = ssh_config.write_entry(target, access_to(target, chosen_nodes(target, state)[0]))
    others = ssh_config.write_workers(target, state)
    report.fields["nodes"] = [{"node": rank, "host": one.name} for rank, one in {0: entry, **others}.items()]
    report.fields |= {"host": entry.name, "config": entry.file and str(entry.file)}
    for line in ssh_config.include() if include and any(one.file for one in (entry, *others.values())) else []:
        report.say(line)
    report.fields["included"] = ssh_config.is_included()
    for line in ssh_config.describe(target, entry, others):
        report.say(line)
    if entry.file and not report.fields["included"]:
        report.say(f"Until then, `{ssh_config.explicit_command(entry)}` gets in.")


def not_reached(target: Target, access: Mapping[str, Any], stderr: str, node: int | None = None) -> Refused:
    problem = explain_failure(access, UNREACHABLE, stderr)
    assert problem
    if node is not None:
        return Refused([of_node(node, problem) if target.is_host else node_unreachable(target, node, problem.message)])
    return Refused([problem if target.is_host else unreachable(target, problem.message)])
