"""A service's supervisor, run for real on this computer's loopback but without systemd."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import pytest
from support import web_service
from support.steps import sandbox_plan, step_of

from bootstrap.jobs.start import working_folder
from bootstrap.services import control, records
from gpurig.base import paths
from gpurig.sandbox.guest import free_port

SERVER = [sys.executable, "-I", "-u", web_service.__file__]
_SUPERVISE = """
import pathlib, sys
from bootstrap.services import records, supervise
supervise.PAUSES = (0, 0, 0)
supervise.main(records.Service(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]))
"""


def installed(prefix, settings=None, **keys):
    step = step_of(sandbox_plan(services={"web": {"run": SERVER, "port": free_port(), **keys}}), "service-web")
    folder = prefix / "services/web"
    folder.mkdir(parents=True)
    (folder / "settings.json").write_text(json.dumps(json.loads(step.texts["settings.json"]) | (settings or {})))
    (folder / "variables").write_text(step.texts["variables"])
    (folder / "unit").write_text("unused")
    (prefix / "env.sh").write_text("export MODE=machine\n")
    return records.Service(folder)


@contextmanager
def supervised(service):
    command = [sys.executable, "-c", _SUPERVISE, service.folder, service.folder.parent.parent]
    with subprocess.Popen(command, cwd=paths.ROOT) as process:
        try:
            yield process
        finally:
            process.terminate()


def outcome(service):
    [(_, found)] = control.outcomes([service], print)
    return found["state"], found["detail"]


def get(service, path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{service.port}/{path}"
    ) as reply:
        return reply.read().decode()


def test_it_gets_its_variables_as_text_masks_its_log_and_comes_back_after_a_crash(tmp_path):
    odd = 'it\'s "$(id)" %n\n\\ ü'
    service = installed(tmp_path, health="health", env={"MODE": odd})
    for folder in ("variables", "masked"):
        (tmp_path / "secrets" / folder).mkdir(parents=True)
        (tmp_path / "secrets" / folder / "HF_TOKEN").write_text("h1dden-token")
    with supervised(service):
        assert outcome(service) == ("healthy", f"GET /health on port {service.port} answers 200")
        assert (get(service, "MODE"), get(service, "HF_TOKEN")) == (odd, "h1dden-token")
        first = int(get(service, "pid"))
        os.kill(first, signal.SIGKILL)
        while "trying again" not in service.log.read_text():
            time.sleep(0.05)
        assert outcome(service)[0] == "healthy"
        assert int(get(service, "pid")) != first
    assert service.last_lines(50).count("tokens: [secret] None") == 1
    assert "signal 9" in service.last_lines(1, "killed")[0]
    assert (service.log.stat().st_mode & 0o777, control.state_of(service)["state"]) == (0o600, "stopped")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"run": "echo out of memory >&2; exit 3"}, "ended with status 3"),
        ({"run": ["no-such-program", "serve"]}, "the program no-such-program was not found"),
        ({"workdir": "/no/such/folder"}, "no folder /no/such/folder"),
    ],
)
def test_a_command_that_keeps_failing_is_reported_at_once_and_then_given_up(tmp_path, keys, cause):
    service = installed(tmp_path, **keys)
    with supervised(service) as process:
        assert process.wait(30) == 0
    state, detail = outcome(service)
    assert (state, cause in detail, "giving up" in service.last_lines(1)[0]) == ("failed", True, True)


def test_what_a_command_leaves_behind_is_ended(tmp_path):
    service = installed(tmp_path, run=f"setsid sleep 60 & echo $! >>{tmp_path}/left")
    with supervised(service) as process:
        process.wait(30)
    assert "must stay in the foreground" in outcome(service)[1]
    for pid in (tmp_path / "left").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_another_programs_port_does_not_pass_as_healthy(tmp_path):
    service = installed(tmp_path)
    with socket.create_server(("127.0.0.1", service.port)), supervised(service):
        assert outcome(service) == ("failed", f"another program listens on port {service.port}")


def test_a_service_on_another_port_is_told_so_when_its_time_is_up(tmp_path):
    other = free_port()
    service = installed(tmp_path, {"minutes": 0.01}, env={"PORT": other})
    with supervised(service):
        while f"nothing listens on port {service.port}; it listens on {other}" not in outcome(service)[1]:
            time.sleep(0.1)
        assert outcome(service)[0] == "failed"


def test_the_log_is_bounded_and_read_across_its_two_files(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "LOG_BYTES", 100)
    service = installed(tmp_path)
    for number in range(110):
        service.write_log(b"line %04d\n" % number)
    service.write_log(b"last\n")
    assert service.last_lines(99) == [*(f"line {number:04d}" for number in range(100, 110)), "last"]


def test_it_waits_for_its_script_and_then_runs_where_a_job_does(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(records, "home", lambda: tmp_path)
    service = installed(tmp_path, {"is_host": True}, run="python serve.py")
    assert (control.state_of(service)["state"], service.lacking_source()) == ("waiting", ["serve.py"])
    (tmp_path / "demo").mkdir()
    (service.folder.parent / records.PROJECT_NAME).write_text("demo")
    assert (service.lacking_source(), str(service.working_folder())) == ([], working_folder(None, "demo", "/x", True))
