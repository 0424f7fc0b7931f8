"""Looks at an existing host in one round trip, and changes nothing there."""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpurig.base import paths
from gpurig.base.problems import Refused, refuse
from gpurig.plan import Plan
from gpurig.plan.facts import FoundHost
from gpurig.plan.payload import MAC_COMMAND
from gpurig.planner.targets.host_cluster import about_host
from gpurig.remote.ssh import explain_failure, ssh_command
from gpurig.spec import Spec

_MARK = "gpurig-found: "
_SECONDS = 120
# sshd, on a jump host too, starts to drop connections when ten are logging in.
_AT_ONCE = 8


def request(spec: Spec, draft: Plan) -> str:
    assert draft.host
    jump_host = draft.network.jump_host
    access = draft.host.login._asdict() | {"jump_host": jump_host and jump_host._asdict()}
    arguments = [draft.name, spec.machine.folder or "", "yes" if spec.machine.sudo else ""]
    mac = {"mac": True} if draft.machine.os.startswith("macos") else {}
    return json.dumps({"access": access, "arguments": arguments, **mac})


def request_for_all(spec: Spec, draft: Plan) -> str:
    return json.dumps([request(spec, node) for node in draft.nodes])


def answer(request: str) -> str:
    """A refusal travels as an answer too, since the provider would bury it in an error of its own."""
    if isinstance(requests := json.loads(request), list):
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return json.dumps(list(pool.map(answer, requests)))
    try:
        return json.dumps(_look(**json.loads(request)))
    except Refused as refused:
        problem = refused.problems[0]
        return json.dumps({"refused": [problem.path, problem.message, problem.fix]})


def found_in(answer: str) -> FoundHost:
    found = json.loads(answer)
    if "refused" in found:
        raise refuse(*found["refused"])
    return FoundHost(**found | {key: tuple(value) for key, value in found.items() if isinstance(value, list)})


def all_found_in(answer: str, draft: Plan) -> list[FoundHost]:
    found, problems = [], []
    for node, one in zip(draft.nodes, json.loads(answer), strict=True):
        assert node.host
        try:
            found.append(found_in(one))
        except Refused as refused:
            problems += [about_host(node.host.login.address, problem) for problem in refused.problems]
    if problems:
        raise Refused(problems)
    return found


def _look(access: dict[str, Any], arguments: list[str], mac: bool = False) -> dict[str, Any]:
    if mac:
        from gpurig.remote.mac import found_on_mac, look_script

        done = _ask(access, MAC_COMMAND, look_script(arguments))
        told = dict(re.findall(rf"^{_MARK}(\w+) (.*)$", done.stdout, re.MULTILINE))
        if told.keys() & {"refused", "installed"}:
            return found_on_mac(told)
    else:
        script = (paths.BOOTSTRAP / "host" / "look.py").read_text(encoding="utf-8")
        done = _ask(access, shlex.join(["python3", "-", *arguments]), script)
        # Start-up files may print, too.
        _, marked, rest = done.stdout.rpartition(_MARK)
        if marked and "The host runs Darwin." not in rest:
            return dict(json.loads(rest.splitlines()[0]))
    if failure := explain_failure(access, done.returncode, done.stderr):
        raise Refused([failure])
    if not mac and "Darwin" in _ask(access, "uname -s", "").stdout:
        fix = "Write `os: macos` for Apple silicon, or `os: macos-10.13` for an NVIDIA GPU; see docs/macos.md."
        raise refuse("machine.os", "The host is a Mac.", fix)
    last = (done.stderr.strip().splitlines() or ["no output"])[-1]
    needs = "It needs bash." if mac else "It needs Linux, bash and Python 3.6+."
    raise refuse("machine.address", f"Could not look at the host: {last}.", needs)


def _ask(access: dict[str, Any], command: str, stdin: str) -> subprocess.CompletedProcess[str]:
    with ssh_command(access, terminal=False) as ssh:
        try:
            return subprocess.run(
                [*ssh, command],
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise refuse("machine.address", f"The host gave no answer in {_SECONDS} seconds.", "Try again.") from None
