"""Runs the collector on a machine, in one round trip."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpurig.base import paths
from gpurig.base.problems import Refused, refuse
from gpurig.remote.ssh import explain_failure, ssh_command

_MARK = "gpurig-facts: "
_SECONDS = 90
# No bytecode is written, and nothing in the user's home or environment is imported.
_OPTIONS = ("-I", "-S", "-B", "-")
# In the order in which they import each other.
_MODULES = ("doctor/reading", "doctor/driver", "doctor/system", "doctor/reach", "doctor/installed", "doctor/collect")
_LOADER = """
import json, sys
request = json.loads({request})
package = sys.modules["doctor"] = type(sys)("doctor")
for name, source in request["modules"]:
    module = sys.modules["doctor." + name] = type(sys)("doctor." + name)
    module.__package__ = "doctor"
    setattr(package, name, module)
    exec(compile(source, name, "exec"), vars(module))
package.collect.main(request)
"""


class Unreachable(Refused):
    pass


class Request(NamedTuple):
    # Where an installation may be, besides the usual places.
    folders: Sequence[str] = ()
    sudo: bool = True
    # The arguments of bootstrap/host/look.py, for a stack on an existing host.
    look: Sequence[str] = ()


def script(request: Request) -> str:
    names = ("host/look", *_MODULES) if request.look else _MODULES
    modules = [(name.partition("/")[2], (paths.BOOTSTRAP / f"{name}.py").read_text("utf-8")) for name in names]
    return _LOADER.format(request=repr(json.dumps(request._asdict() | {"modules": modules})))


def gather(access: Mapping[str, Any] | None, request: Request) -> dict[str, Any]:
    """With no access, on this machine."""
    if access is None:
        return _facts_in(_run([sys.executable, *_OPTIONS], request))
    with ssh_command(access, terminal=False) as ssh:
        done = _run([*ssh, " ".join(("python3", *_OPTIONS))], request)
    if _MARK not in done.stdout and (failure := explain_failure(access, done.returncode, done.stderr)):
        raise Unreachable([failure])
    return _facts_in(done)


def _run(command: list[str], request: Request) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            input=script(request),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as late:
        # A process that is stuck in the kernel can keep the connection open after the answer.
        text = (late.stdout or b"").decode(errors="replace")
        return subprocess.CompletedProcess(command, 1, text, f"no answer in {_SECONDS} seconds")


def _facts_in(done: subprocess.CompletedProcess[str]) -> dict[str, Any]:
    # Start-up files may print, too.
    answer = done.stdout.rpartition(f"\n{_MARK}")
    line, whole, _ = answer[2].partition("\n")
    if not (answer[1] and whole):
        last = (done.stderr.strip().splitlines() or ["no output"])[-1]
        raise refuse("", f"Could not look at the machine: {last}.", "It needs Linux, and python3 of 3.6 or later.")
    facts = dict(json.loads(line))
    if system := facts.get("other_system"):
        fix = "Name a Linux machine, or give the failing output to `gpurig doctor --log`."
        raise refuse("", f"The machine runs {system}, and these checks are for Linux.", fix)
    return facts
