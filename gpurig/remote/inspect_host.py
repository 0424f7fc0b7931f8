"""Inspects an existing host in one round trip, and changes nothing there."""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from gpurig.base import paths
from gpurig.base.problems import Problem, Refused, refuse
from gpurig.plan import Plan
from gpurig.plan.facts import HostFacts
from gpurig.plan.payload import MAC_COMMAND
from gpurig.planner.targets.host_cluster import about_host
from gpurig.remote.mac import inspect_script, parse_mac_facts
from gpurig.remote.ssh import UNREACHABLE, Access, Connection, TimedOut, explain_failure, last_reply
from gpurig.spec import Spec

_MARK = "gpurig-found: "
_TIMEOUT_SECONDS = 120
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
    """Returns the host's facts, or a refusal, as JSON. The provider would bury a raised refusal in its own error."""
    if isinstance(requests := json.loads(request), list):
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return json.dumps(list(pool.map(answer, requests)))
    try:
        return json.dumps(_inspect(**json.loads(request)))
    except Refused as refused:
        return json.dumps({"problems": list(map(asdict, refused.problems))})


def parse_host_facts(answer: str) -> HostFacts:
    found = json.loads(answer)
    if "problems" in found:
        raise Refused(Problem(**one) for one in found["problems"])
    # The scripts on the host report a refusal in this form.
    if "refused" in found:
        key, message, fix = found["refused"]
        raise refuse("unsupported" if key == "machine.address" else "invalid-value", key, message, fix)
    return HostFacts(**found | {key: tuple(value) for key, value in found.items() if isinstance(value, list)})


def parse_all_host_facts(answer: str, draft: Plan) -> list[HostFacts]:
    found, problems = [], []
    for node, one in zip(draft.nodes, json.loads(answer), strict=True):
        assert node.host
        try:
            found.append(parse_host_facts(one))
        except Refused as refused:
            problems += [about_host(node.host.login.address, problem) for problem in refused.problems]
    if problems:
        raise Refused(problems)
    return found


def _inspect(access: dict[str, Any], arguments: list[str], mac: bool = False) -> dict[str, Any]:
    connection, found = Connection(Access.read(access)), None

    def ask(command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        try:
            return connection.run(command, stdin, _TIMEOUT_SECONDS)
        except TimedOut as late:
            raise refuse("unreachable", "machine.address", f"The host gave {late}.", "Try again.") from None

    if mac:
        done = ask(MAC_COMMAND, inspect_script(arguments))
        fields = dict(re.findall(rf"^{_MARK}(\w+) (.*)$", done.stdout, re.MULTILINE))
        if fields.keys() & {"refused", "installed"}:
            return parse_mac_facts(fields)
    else:
        script = (paths.BOOTSTRAP / "host" / "look.py").read_text(encoding="utf-8")
        done = ask(shlex.join(["python3", "-I", "-", *arguments]), script)
        # look.py refuses this key only for a system other than Linux.
        if (found := last_reply(done.stdout, _MARK)) and "machine.address" not in found.get("refused", ()):
            return found
    if done.returncode == UNREACHABLE:
        raise Refused([explain_failure(connection.access, done.stderr)])
    if not mac and "Darwin" in ask("uname -s").stdout:
        fix = "Write `os: macos` for Apple silicon, or `os: macos-10.13` for an NVIDIA GPU; see docs/hosts.md#macs."
        raise refuse("invalid-value", "machine.os", "The host is a Mac.", fix)
    if found:
        return found
    last = (done.stderr.strip().splitlines() or ["no output"])[-1]
    needs = "It needs bash." if mac else "It needs Linux, bash and Python 3.6+."
    raise refuse("machine-error", "machine.address", f"Could not inspect the host: {last}.", needs)
