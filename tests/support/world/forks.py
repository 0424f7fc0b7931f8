"""Has gpurig and the SDKs imported, and forks for each `python` that a world starts: python -m ... FOLDER SOCKET

A fork gets the signals that its client gets, and is killed with it.
"""

import atexit
import gc
import importlib
import os
import pkgutil
import runpy
import selectors
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

import psutil

from support.world.request import Request, listen

_SERVICES = "gcp.compute gcp.oslogin aws.ebs aws.ec2 aws.ec2transitgateway aws.ssm command.local command.remote"
_PACKAGES = ("cli", "components", "engine", "planner")


def _load(folder):
    from gpurig.base import paths

    paths.BOOTSTRAP = folder / "bootstrap"
    for service in _SERVICES.split():
        # They load at their first use.
        dir(importlib.import_module(f"pulumi_{service}"))
    for package in (importlib.import_module(f"gpurig.{name}") for name in _PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if ".gke" not in module.name:
                importlib.import_module(module.name)

    from gpurig.config.parse import parse_spec
    from gpurig.engine import stop
    from gpurig.plan.facts import Facts
    from gpurig.planner import make_plan
    from gpurig.rehearsal.cloud import StandInCloud
    from support.world.machines import LightCloud

    # Reads the catalog.
    for cloud in ("gcp", "aws"):
        make_plan("warm", parse_spec({"gpurig:machine": {"cloud": cloud, "gpu": "T4"}}, folder), Facts(), None)
    StandInCloud.guest, stop.POLL_SECONDS = LightCloud.guest, 0.05
    # gpurig names this as the program's environment.
    sys.prefix = str(folder / "venv")


def _packages(folder, arguments):
    """Pulumi asks pip at every operation, and the answer does not change."""
    kept = folder / "pip.json"
    if not kept.exists():
        draft = folder / f"pip.{os.getpid()}"
        draft.write_bytes(subprocess.check_output([sys.executable, *arguments]))
        draft.replace(kept)
    sys.stdout.buffer.write(kept.read_bytes())


def _run(folder, arguments):
    match arguments:
        case ["-u", *rest]:
            _run(folder, rest)
        case ["-m", "pip", "list", *_]:
            _packages(folder, arguments)
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if not script.startswith("-"):
            sys.argv = arguments
            runpy.run_path(script, run_name="__main__")
        case _:
            os.execv(sys.executable, [sys.executable, *arguments])


def _become(folder, request):
    for number, stream in enumerate(request.streams):
        os.dup2(stream, number)
    os.closerange(3, 1024)
    sys.stdout.reconfigure(line_buffering=True)
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(request.environment)
    # The program looks among its parents for the CLI that runs it.
    own, parents = os.getpid(), psutil.Process.parents
    psutil.Process.parents = lambda self: parents(psutil.Process(request.pid) if self.pid == own else self)
    status = 0
    try:
        _run(folder, request.arguments[1:])
    except SystemExit as leaving:
        status = leaving.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException as error:
        traceback.print_exc()
        status = 130 if isinstance(error, KeyboardInterrupt) else 1
    # What Python does at its end, but for taking the modules apart.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    return status


def _fork(folder, link, waiting):
    if not (request := Request.read(link)):
        return
    if not (pid := os.fork()):
        status = 1
        try:
            os.setpgid(0, 0)
            status = _become(folder, request)
        finally:
            os._exit(status)
    with suppress(OSError):
        os.setpgid(pid, pid)
    for stream in request.streams:
        os.close(stream)
    end = os.pidfd_open(pid)

    def told():
        with suppress(OSError):
            if number := link.recv(16):
                # As a terminal does, to its children too.
                os.killpg(pid, int(number))
                return
        if link in watched:
            watched.remove(link)
            waiting.unregister(link)
            os.kill(pid, signal.SIGKILL)

    def ended():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            link.send(b"%d" % status)
        while watched:
            waiting.unregister(watched.pop())
        link.close()
        os.close(end)

    watched = [link, end]
    waiting.register(link, selectors.EVENT_READ, told)
    waiting.register(end, selectors.EVENT_READ, ended)


def main(folder, address):
    gc.disable()
    _load(folder)
    gc.freeze()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    door, waiting = listen(address), selectors.PollSelector()
    waiting.register(door, selectors.EVENT_READ, lambda: _fork(folder, door.accept()[0], waiting))
    # Its starter holds the other end.
    waiting.register(0, selectors.EVENT_READ, lambda: os._exit(0))
    print("ready", flush=True)
    while True:
        waiting.select()[0][0].data()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
