"""ssh-config, sync and tunnel as a user types them, on a machine that bare `pulumi up` made."""

import json
import signal
import socket
import subprocess
import sys
from itertools import takewhile

import pytest
from support.project import STACK
from support.scenario import Scenario

from gpurig.machine.tunnel import is_free
from gpurig.sandbox.guest import free_port

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
day = Scenario()


@day.chapter
def ssh_config_makes_plain_ssh_work(project):
    (home := project.folder / "me").mkdir()
    project.environment |= {"HOME": str(home)}
    project.up()
    assert "ssh -F " in project.gpurig("ssh-config", STACK, "--no-include")
    assert not (home / ".ssh").exists()
    assert project.gpurig_json("ssh-config")["included"]
    assert subprocess.check_output(["ssh", "-F", home / ".ssh/config", STACK, "whoami"], text=True) == "gpurig\n"


@day.chapter
def sync_goes_to_the_data_disk_and_deletes_only_with_consent(project):
    (code := project.folder / "code").mkdir()
    (code / "old.py").touch()
    assert "Copied 1 file to /data/code on the machine." in project.gpurig("sync", STACK, "code")
    (code / "old.py").rename(code / "new.py")
    assert "pass --yes" in project.gpurig("sync", STACK, "code", "--delete", fails=True)
    assert project.gpurig_json("sync", "code", "--delete", "--yes")["deleted"] == ["old.py"]
    assert project.ssh("ls /data/code") == "new.py"


@day.chapters({"ending": "signal"}, {"ending": "stop"})
def a_tunnel_prints_its_object_at_once_and_ends_cleanly(project, ending):
    port = free_port()
    with project.start(sys.executable, "-m", "gpurig", "tunnel", STACK, f"{port}:22", "--json") as process:
        try:
            printed = json.loads("".join(takewhile(lambda line: line != "}\n", process.stdout)) + "}")
            assert printed["problems"][0]["code"] == "insecure"
            with socket.create_connection(("127.0.0.1", printed["tunnels"][0]["local"])) as connection:
                assert connection.recv(4) == b"SSH-"
            process.send_signal(signal.SIGTERM) if ending == "signal" else project.cloud.guest(project.vm).stop()
            said = process.communicate(timeout=150)[1]
        finally:
            process.kill()
    assert (process.returncode, "The machine is stopped" in said) == ((0, False) if ending == "signal" else (1, True))
    assert is_free(port)


def test_getting_into_a_machine_that_bare_pulumi_made(request):
    day.run(request)
