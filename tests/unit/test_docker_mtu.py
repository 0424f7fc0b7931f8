import json
import stat
import sys

import pytest

from bootstrap.tools import docker_mtu
from bootstrap.tools.docker_mtu import MTU_OPTION, OPTIONS, administrators_value, merged, unit_command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the machine is always Linux")
PLAIN = ["/usr/sbin/dockerd", "-H", "fd://"]
OURS = {"mtu": 1460, OPTIONS: {"bridge": {MTU_OPTION: "1460"}}}
THEIRS = {
    "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}},
    OPTIONS: {"bridge": {"com.docker.network.bridge.enable_icc": "false"}, "overlay": {MTU_OPTION: "1300"}},
}


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    """The command line of a Docker 26 on a machine whose interface has 1460."""
    command = list(PLAIN)
    for name in ("CONFIG", "NOTE", "CHOSEN", "BEFORE"):
        monkeypatch.setattr(docker_mtu, name, tmp_path / name)
    monkeypatch.setattr(docker_mtu, "daemon_command", lambda: command)
    monkeypatch.setattr(docker_mtu, "major_version", lambda _: 26)
    monkeypatch.setattr(docker_mtu, "interface_mtu", lambda: 1460)
    return command


@pytest.mark.parametrize(
    ("config", "major", "flags", "expected"),
    [
        ({}, 24, [], OURS),
        ({}, 23, [], {"mtu": 1460}),
        (OURS, 20, [], {"mtu": 1460}),
        (OURS, 26, ["--mtu=1400"], {OPTIONS: OURS[OPTIONS]}),
        (OURS, 26, ["--mtu", "1400"], {OPTIONS: OURS[OPTIONS]}),
        (OURS, 26, [f"--default-network-opt=bridge={MTU_OPTION}=1400"], {"mtu": 1460}),
        ({}, 26, ["--network-control-plane-mtu=1400"], OURS),
    ],
)
def test_the_file_holds_only_the_keys_that_this_daemon_starts_with(config, major, flags, expected):
    assert merged(config, 1460, major, PLAIN + flags) == expected


def test_other_peoples_keys_outlive_an_upgrade_and_a_downgrade():
    upgraded = merged(THEIRS, 1460, 26, PLAIN)
    assert upgraded[OPTIONS]["bridge"] == THEIRS[OPTIONS]["bridge"] | {MTU_OPTION: "1460"}
    assert merged(upgraded, 1460, 20, PLAIN) == THEIRS | {"mtu": 1460}


def test_dockers_own_default_is_written_only_over_another_value():
    assert merged(THEIRS, 1500, 26, PLAIN) == THEIRS
    assert merged(OURS, 1500, 26, PLAIN) == {"mtu": 1500, OPTIONS: {"bridge": {MTU_OPTION: "1500"}}}


def test_flags_are_found_in_the_units_variables():
    shown = "{ path=/usr/sbin/dockerd ; argv[]=/usr/sbin/dockerd -H fd:// $DOCKER_OPTS ${MORE} ; ignore_errors=no ; }"
    assert unit_command(shown, {"DOCKER_OPTS": "--mtu 1400"}) == [*PLAIN, "--mtu", "1400"]


def test_a_smaller_value_is_the_administrators_unless_we_chose_it():
    assert administrators_value({"mtu": 1400}, 1460, "") == 1400
    assert administrators_value({"mtu": 1400}, 1460, "1400") is None
    assert administrators_value({"mtu": 9000}, 1460, "") is None


@pytest.mark.parametrize("text", ['{"debug": true,}', "[]", '{"default-network-opts": {"bridge": 1}}', "\udcff"])
def test_a_file_that_is_not_understood_is_left_alone(daemon, text):
    data = text.encode(errors="surrogateescape")
    docker_mtu.CONFIG.write_bytes(data)
    with pytest.raises(docker_mtu.LeftAlone, match="CONFIG"):
        docker_mtu.run("merge", "1460")
    assert docker_mtu.CONFIG.read_bytes() == data


def test_a_daemon_that_reads_another_file_is_left_alone(daemon):
    daemon.append("--config-file=/srv/docker.json")
    with pytest.raises(docker_mtu.LeftAlone, match="/srv/docker"):
        docker_mtu.run("merge", "1460")


def test_a_private_file_stays_private_and_follows_the_interface_when_nothing_is_asked(daemon, capsys):
    docker_mtu.CONFIG.touch(0o600)
    docker_mtu.run("changes", "1400")
    assert "would change" in capsys.readouterr().out
    assert docker_mtu.CONFIG.read_text() == ""
    docker_mtu.run("merge", "1400")
    docker_mtu.run("merge", "")
    assert json.loads(docker_mtu.CONFIG.read_text()) == OURS
    assert stat.S_IMODE(docker_mtu.CONFIG.stat().st_mode) == 0o600
    docker_mtu.run("changes", "")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("before", [None, '{"mtu":9000}', json.dumps(THEIRS)])
def test_undoing_gives_back_the_very_file_or_none(daemon, before):
    if before:
        docker_mtu.CONFIG.write_text(before)
    for action, mtu in (("merge", "1400"), ("merge", "1380"), ("undo", ""), ("undo", "")):
        docker_mtu.run(action, mtu)
    assert (docker_mtu.CONFIG.read_text() if docker_mtu.CONFIG.exists() else None) == before


def test_undoing_keeps_what_someone_has_written_since(daemon):
    docker_mtu.run("merge", "1460")
    docker_mtu.CONFIG.write_text(json.dumps(OURS | {"mtu": 1300, "debug": True}))
    docker_mtu.run("undo", "")
    assert json.loads(docker_mtu.CONFIG.read_text()) == {"mtu": 1300, "debug": True}


def test_a_flag_that_beats_our_value_is_reported(daemon):
    daemon.append("--mtu=1500")
    docker_mtu.run("merge", "1460")
    assert "--mtu 1500" in docker_mtu.NOTE.read_text()


@pytest.mark.parametrize(("flags", "shown"), [([], "1460"), (["--mtu=1500"], "1500")])
def test_the_bridge_shows_what_its_containers_get(daemon, monkeypatch, flags, shown):
    commands = []
    monkeypatch.setattr(docker_mtu.subprocess, "run", lambda command, **_: commands.append(command))
    docker_mtu.run("merge", "1460")
    daemon += flags
    docker_mtu.run("merge", "1460")
    docker_mtu.run("bridge", "1460")
    assert [command[-3:] for command in commands] == [["docker0", "mtu", shown]]
