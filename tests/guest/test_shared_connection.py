"""The connection that daily commands share, with real ssh and sshd. A relay counts the logins, and can go silent."""

import os
import pty
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path

import psutil
import pytest
from support.jobs import gpurig, reply, state_with, until
from support.machine import booted, wait_for_login
from support.plans import rehearsal_plan

from gpurig.base import ssh_keys
from gpurig.config import stackfile
from gpurig.engine import operations
from gpurig.machine import remembered, tunnel
from gpurig.remote import ssh
from gpurig.remote.ssh import Access, Connection
from gpurig.sandbox.guest import free_port
from gpurig.state.target import Target

pytestmark = [pytest.mark.guest, pytest.mark.slow]
STEPS = rehearsal_plan().steps
# A `gpurig` that must find its state remembered.
COMMAND = (sys.executable, "-m", "gpurig")


class Relay:
    def __init__(self, port):
        self.server, self.to = socket.create_server(("127.0.0.1", 0)), port
        self.port, self.logins, self.silent_until = self.server.getsockname()[1], 0, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def go_silent(self):
        """Drops all that the open connections send, as after a sleep or a preemption."""
        self.silent_until = self.logins

    def _accept(self):
        with suppress(OSError):
            while client := self.server.accept()[0]:
                self.logins += 1
                threading.Thread(target=self._carry, args=(client, self.logins), daemon=True).start()

    def _carry(self, client, number):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.to)) as guest:
            while data := (ready := select.select([client, guest], [], [])[0][0]).recv(1 << 16):
                if number > self.silent_until:
                    (guest if ready is client else client).sendall(data)


@pytest.fixture(scope="module")
def guest():
    with booted("shared") as machine:
        machine.key = ssh_keys.new_private_key()
        machine.run("cat >>~/.ssh/authorized_keys", f"\n{ssh_keys.public_key_of(machine.key)}\n")
        record = "/var/lib/gpurig/steps/verify/record.json"
        machine.run(f"sudo install -D -m 644 /dev/stdin {record}", state_with({}, STEPS).steps["verify"][1])
        yield machine


@pytest.fixture
def machine(guest, monkeypatch):
    guest.relay, guest.reads, user = Relay(guest.guest.description.port), 0, guest.guest.description.user
    guest.access = Access("127.0.0.1", guest.relay.port, user, guest.guest.host_key, guest.key)

    def state_of(_):
        guest.reads += 1
        return state_with(asdict(guest.access), STEPS)

    monkeypatch.setattr(operations, "state_of", state_of)
    # On a busy computer, a probe that timed out would change the number of logins.
    monkeypatch.setattr(ssh, "PROBE_SECONDS", 60)
    monkeypatch.setattr(ssh, "_MASTER_SECONDS", 8)
    yield guest
    remembered.forget(target())
    guest.relay.server.close()
    until(lambda: not masters(), 10)


def target():
    return Target.of(stackfile.load("sandbox"))


def masters():
    prefix = remembered._prefix(target())
    return [one for one in psutil.process_iter(["cmdline"]) if is_master(" ".join(one.info["cmdline"] or ()), prefix)]


def is_master(title, prefix):
    return title.startswith("ssh: ") and prefix in title


def in_this_process(command):
    printed = reply("ssh", "--", command)["stdout"].strip()
    for lease in ssh._leases.values():
        lease.give_back()
    return printed


def in_its_own(*words, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, words[0], "sandbox", *words[1:]], text=True, **pipes | options)


def test_commands_share_one_login_and_one_reading_of_the_state(machine):
    assert in_this_process("whoami") == "gpurig"
    for words in (["ssh", "--", "true"], ["jobs"], ["cancel"], ["snooze"]):
        with in_its_own(*words) as command:
            assert (command.communicate(timeout=30)[1], command.returncode) == ("", 0)
    assert gpurig("run", "--", "echo", "hello").stdout == gpurig("logs").stdout == "hello\n"
    assert (machine.relay.logins, machine.reads) == (1, 1)
    [master] = masters()
    assert master.cwd() == "/" and {Path(f"/proc/{master.pid}/fd/{fd}").readlink().name for fd in range(3)} == {"null"}


def test_a_plain_connection_a_login_shell_and_a_tunnel_log_in_anew(machine):
    for _ in range(2):
        assert Connection(machine.access).run("true").returncode == 0
    assert (machine.relay.logins, masters()) == (2, [])
    reply("jobs")
    with Connection(machine.access).command_line(terminal=True) as line:
        subprocess.run([*line, "true"], check=True)
    with tunnel.open_tunnel(machine.access, [tunnel.Forward("ssh", 22, port := free_port())]):
        assert not tunnel.is_free(port)
    assert (machine.relay.logins, tunnel.is_free(port)) == (5, True)


def test_a_silent_connection_is_replaced_and_the_command_runs_once(machine):
    in_this_process("rm -f ran")
    [hung] = masters()
    machine.relay.go_silent()
    began = time.monotonic()
    assert in_this_process("echo once >>ran; cat ran") == "once"
    # ssh itself would take a minute and a half to give up.
    assert time.monotonic() - began < 60
    assert (machine.relay.logins, machine.reads, machine.run("cat ran")) == (2, 1, "once")
    until(lambda: hung not in masters(), 10)


def test_a_command_whose_connection_is_lost_is_not_run_again(machine):
    in_this_process("rm -f ran")
    with in_its_own("ssh", "--", "echo once | tee -a ran; sleep 60") as command:
        assert command.stdout.readline() == "once\n"
        masters()[0].kill()
        assert command.wait(30) == 255
    assert in_this_process("cat ran") == "once"


def test_a_reboot_is_noticed(machine):
    in_this_process("true")
    machine.guest.stop()
    assert reply("ssh", "--", "true")["exit_status"] == 255 and not remembered.is_remembered(target())
    machine.guest.start()
    wait_for_login(machine)
    assert in_this_process("whoami") == "gpurig"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_killed_command_leaves_no_master_that_holds_its_pipes(machine, ending):
    in_this_process("true")
    with in_its_own("ssh", "--", "echo begun; sleep 600", start_new_session=True) as command:
        assert command.stdout.readline() == "begun\n"
        os.killpg(command.pid, ending)
        command.communicate(timeout=20)
    assert machine.relay.logins == 1
    until(lambda: not masters(), 10)


def test_a_suspended_command_does_not_read_the_terminal(machine):
    in_this_process("true")
    keyboard, terminal = pty.openpty()
    with in_its_own("ssh", "--", "cat", stdin=terminal, start_new_session=True) as command:
        try:
            os.write(keyboard, b"for the machine\n")
            assert command.stdout.readline() == "for the machine\n"
            os.killpg(command.pid, signal.SIGSTOP)
            time.sleep(0.2)
            os.write(keyboard, b"for the shell\n")
            time.sleep(0.5)
            assert select.select([terminal], [], [], 0)[0] and os.read(terminal, 100) == b"for the shell\n"
        finally:
            os.killpg(command.pid, signal.SIGKILL)


def test_more_commands_than_sshd_allows_on_one_connection(machine):
    in_this_process("true")
    with ExitStack() as running:
        commands = []
        for _ in range(12):
            commands.append(running.enter_context(in_its_own("ssh", "--", "echo in; cat", stdin=subprocess.PIPE)))
            assert commands[-1].stdout.readline() == "in\n"
        assert [(one.communicate("")[1], one.returncode) for one in commands] == [("", 0)] * 12


def test_forgetting_lets_another_command_finish(machine):
    in_this_process("true")
    with in_its_own("ssh", "--", "echo in; cat", stdin=subprocess.PIPE) as command:
        assert command.stdout.readline() == "in\n"
        remembered.forget(target())
        assert command.communicate("still there") == ("still there", "")
    until(lambda: not masters(), 10)


def test_a_new_group_reaches_the_next_command(machine):
    assert "games" not in in_this_process("id -Gn")
    machine.run("sudo gpasswd --add gpurig games")
    try:
        assert "games" in in_this_process("id -Gn")
    finally:
        machine.run("sudo gpasswd --delete gpurig games")


def test_an_unused_master_ends_by_itself_and_has_no_terminal_for_idle_stop_to_see(machine, monkeypatch):
    monkeypatch.setattr(ssh, "PERSIST_SECONDS", 3)
    assert in_this_process("ls /dev/pts") == machine.run("ls /dev/pts")
    assert masters()
    until(lambda: not masters(), 20)


def test_a_master_is_not_used_for_another_host_key(machine):
    name = remembered._prefix(target())
    assert Connection(machine.access).share(name, "echo in") == "in\n"
    ssh._leases[machine.access].give_back()
    other = Connection(replace(machine.access, host_key=ssh_keys.public_key_of(ssh_keys.new_private_key())))
    assert other.share(name, "echo in") is None
    assert "Host key verification failed" in other.run("true").stderr


def test_a_jump_host_is_passed_once(machine):
    machine.access = replace(machine.access, address="localhost", port=22, jump_host=machine.access)
    assert [in_this_process("whoami") for _ in range(2)] == ["gpurig"] * 2
    assert machine.relay.logins == 1


def test_a_host_is_shared_only_as_far_as_the_users_config_allows(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / ".ssh").mkdir()
    (folder / "id_ed25519").touch(mode=0o600)
    (folder / "id_ed25519").write_text(machine.key)
    machine.access = Access("lab", host_key=machine.access.host_key)

    def logins_with(lines):
        (folder / "config").write_text(f"Host lab\nHostName 127.0.0.1\nPort {machine.relay.port}\nUser gpurig\n{lines}")
        before = machine.relay.logins
        assert [in_this_process("whoami") for _ in range(2)] == ["gpurig"] * 2
        return machine.relay.logins - before

    assert [logins_with(lines) for lines in ("", "", "Compression yes", "ForwardAgent yes")] == [1, 0, 1, 4]
    assert machine.reads == 1
