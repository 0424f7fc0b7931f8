"""Runs the collector on a machine, in one round trip."""

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpurig.base import paths
from gpurig.base.problems import Refused, refuse
from gpurig.remote.ssh import UNREACHABLE, Access, Connection, TimedOut, capture, explain_failure, last_reply

_MARK = "gpurig-facts: "
_TIMEOUT_SECONDS = 90
# No bytecode is written, and nothing in the user's home or environment is imported.
_OPTIONS = ("-I", "-S", "-B", "-")
# Each module comes after the modules that it imports.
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


class CollectorRequest(NamedTuple):
    # Where an installation may be, besides the usual places.
    folders: Sequence[str] = ()
    sudo: bool = True
    # The arguments of bootstrap/host/look.py, for a stack on an existing host.
    look: Sequence[str] = ()


def script(request: CollectorRequest) -> str:
    names = ("host/look", *_MODULES) if request.look else _MODULES
    modules = [(name.partition("/")[2], (paths.BOOTSTRAP / f"{name}.py").read_text("utf-8")) for name in names]
    return _LOADER.format(request=repr(json.dumps(request._asdict() | {"modules": modules})))


def gather(access: Access | None, request: CollectorRequest) -> dict[str, Any]:
    """Runs the collector and returns its facts. If `access` is None, it runs on this computer."""
    try:
        if access:
            done = Connection(access).run(" ".join(("python3", *_OPTIONS)), script(request), _TIMEOUT_SECONDS)
        else:
            done = capture([sys.executable, *_OPTIONS], script(request), _TIMEOUT_SECONDS)
    except TimedOut as late:
        # A process that is stuck in the kernel can keep the connection open after the answer.
        done = subprocess.CompletedProcess([], 1, late.stdout, str(late))
    if access and done.returncode == UNREACHABLE and _MARK not in done.stdout:
        raise Unreachable([explain_failure(access, done.stderr)])
    if (facts := last_reply(done.stdout, _MARK)) is None:
        last = (done.stderr.strip().splitlines() or ["no output"])[-1]
        fix = "It needs Linux, and python3 3.6 or later."
        raise refuse("machine-error", "", f"Could not inspect the machine: {last}.", fix)
    if system := facts.get("other_system"):
        fix = "Name a Linux machine, or give the failing output to `gpurig doctor --log`."
        raise refuse("unsupported", "", f"The machine runs {system}, and these checks are for Linux.", fix)
    return facts
