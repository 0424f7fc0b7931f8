import subprocess
from pathlib import Path

import pytest
from support.needs import need_program

from gpurig.config import stackfile
from gpurig.machine import ssh_config
from gpurig.remote.ssh import Access
from gpurig.state.target import Target

ACCESS = {"address": "127.0.0.9", "port": 22.0, "user": "gpurig", "host_key": "ssh-ed25519 AAAA", "private_key": "KEY"}
NAME = "gcp-t4-exla"


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    """The user's own, in a home whose name a shell would act on."""
    home = tmp_path / "it's $(a) home"
    (home / ".ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("GPURIG_HOME")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    return home / ".ssh" / "config"


def target(*overrides, stack=NAME, rehearsal=False):
    return Target.of(stackfile.load(stack, overrides), rehearsal)


def as_ssh_reads(config, name):
    done = subprocess.run([need_program("ssh"), "-G", "-F", config, name], capture_output=True, text=True, check=True)
    return dict(line.split(" ", 1) for line in reversed(done.stdout.splitlines()))


def test_a_real_machine_is_included_and_its_key_goes_with_it(config):
    config.write_text("Host *\n  User me\n  StrictHostKeyChecking no\n  ProxyJump elsewhere\n")
    assert f"`ssh {NAME}` connects" in ssh_config.write(target(), Access.read(ACCESS))[-1]
    read = as_ssh_reads(config, NAME)
    assert (read["hostname"], read["user"], read["stricthostkeychecking"]) == ("127.0.0.9", "gpurig", "true")
    assert "proxyjump" not in read
    key = Path(read["identityfile"])
    assert (key.read_text(), key.stat().st_mode & 0o777) == ("KEY", 0o600)
    assert Path(read["userknownhostsfile"]).read_text() == f"{read['hostkeyalias']} ssh-ed25519 AAAA\n"
    ssh_config.remove(target())
    assert not key.exists()
    assert as_ssh_reads(config, NAME)["user"] == "me"


def test_the_users_file_keeps_its_bytes_its_mode_and_its_link(config):
    real, before = config.with_name("dotfiles"), b"# caf\xe9\r\nHost lab\r\n  User ada"
    real.write_bytes(before)
    real.chmod(0o640)
    config.symlink_to(real)
    ssh_config.write(target(), Access.read(ACCESS))
    assert ssh_config.include() == []
    first, rest = real.read_bytes().split(b"\r\n", 1)
    assert (first[:8], rest, real.stat().st_mode & 0o777, config.is_symlink()) == (b"Include ", before, 0o640, True)
    real.write_bytes(before)
    assert "run `gpurig ssh-config" in ssh_config.write(target(), Access.read(ACCESS))[-1]
    assert real.read_bytes() == before


def test_nothing_but_a_real_machine_edits_the_users_file_unasked(config, monkeypatch, tmp_path):
    for local in (target(stack="sandbox"), target("rehearsal.sshPort=2222"), target(stack="host-theano")):
        ssh_config.write(local, Access.read(ACCESS))
    assert f"`ssh {NAME}.rehearsal`" in ssh_config.write(target(rehearsal=True), Access.read(ACCESS))[-1]
    monkeypatch.setenv("GPURIG_HOME", str(tmp_path / "elsewhere"))
    ssh_config.write(target(), Access.read(ACCESS))
    assert not config.exists()


def test_a_host_of_the_users_is_not_shadowed(config):
    config.with_name("work").write_text(f"host=other {NAME} # mine\n  HostName 127.0.0.7\n")
    config.write_text(f'Include "{config.parent}/w*"\n')
    for _ in range(2):
        assert f"so this machine is gpurig.{NAME}" in ssh_config.write(target(), Access.read(ACCESS))[-2]
    assert as_ssh_reads(config, NAME)["hostname"] == "127.0.0.7"
    assert as_ssh_reads(config, f"gpurig.{NAME}")["hostname"] == "127.0.0.9"
    assert (
        "`ssh ada@other`"
        in ssh_config.write(target(stack="host-theano"), Access.read({"address": "other", "user": "ada"}))[0]
    )


def test_a_read_only_config_is_left_and_the_line_is_given(config):
    config.touch(mode=0o400)
    assert 'Put this line at its top: Include "' in ssh_config.write(target(), Access.read(ACCESS))[0]
    assert config.read_text() == ""


@pytest.mark.parametrize("folder", ['a"b', "a%hb", "a\nHost *", "a${HOME}", "a*"])
def test_a_folder_that_ssh_would_not_read_as_text_is_refused(monkeypatch, tmp_path, folder):
    monkeypatch.setenv("GPURIG_HOME", str(tmp_path / folder))
    assert "GPURIG_HOME: An ssh config cannot name" in ssh_config.write(target(), Access.read(ACCESS))[0]
    assert not (tmp_path / folder).exists()


@pytest.mark.parametrize("odd", [{"address": "a\n  Port 1"}, {"user": "%u"}, {"jump_host": {"address": "$(a)"}}])
def test_a_value_that_is_more_than_a_name_is_refused(config, odd):
    assert "cannot be written into an ssh config" in ssh_config.write(target(), Access.read(ACCESS | odd))[0]
    assert not config.exists()
